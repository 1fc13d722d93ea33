import pytest

from tests.data.candles import save
from tests.support import random_walk


@pytest.fixture
def sources(tmp_path):
    """Twelve series of 600 hourly bars, in two classes."""
    for number in range(12):
        folder = "stock/us/1h" if number % 3 else "crypto/binance/1h"
        save(
            random_walk(600, number),
            tmp_path / "candles" / folder / f"S{number}.{'csv' if number % 2 else 'parquet'}",
        )
    return tmp_path / "candles"
