import pytest

from candlewick.forecast.forecaster import Forecaster
from candlewick.model.bundle import Bundle
from tests.support import PARITY


@pytest.fixture
def bundle():
    return Bundle.load(PARITY / "predictor", tokenizer=PARITY / "tokenizer")


@pytest.fixture
def forecaster(bundle):
    return Forecaster(bundle, "cpu", precision="float32")
