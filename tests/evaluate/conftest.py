import pytest

from tests.evaluate.support import markets, write_markets
from tests.support import random_bundle


@pytest.fixture(scope="session")
def candles(tmp_path_factory):
    return write_markets(tmp_path_factory.mktemp("candles"), markets())


@pytest.fixture(scope="session")
def shards(candles, tmp_path_factory):
    from candlewick import prepare
    from candlewick_data.prepare import PrepareConfig

    folder = tmp_path_factory.mktemp("shards")
    prepare(candles, folder, PrepareConfig(workers=1))
    return folder


@pytest.fixture
def bundle():
    return random_bundle()
