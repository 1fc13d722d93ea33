import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ["WANDB_MODE"] = "offline"


@pytest.fixture(scope="session")
def real_candles():
    """The folder of third-party candles, with corpus/, extra/ and formats/."""
    folder = os.environ.get("CANDLEWICK_CANDLES")
    if not folder:
        pytest.skip("set CANDLEWICK_CANDLES to a folder of real candles")
    return Path(folder)
