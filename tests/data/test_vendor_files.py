import json

import pandas as pd
import pytest

from candlewick_data.read import read_candles


def test_every_vendor_sample_gives_its_expected_bars(real_candles):
    expected = json.loads((real_candles / "formats" / "expected.json").read_text())
    assert len(expected) == 29
    for name, sample in expected.items():
        candles = read_candles(real_candles / "formats" / name)
        assert len(candles) == sample["bars"], name
        for bar, known in ((candles.iloc[0], sample["first"]), (candles.iloc[-1], sample["last"])):
            assert bar["timestamp"] == pd.Timestamp(known["timestamp"]).tz_localize(None), name
            for column in ("open", "high", "low", "close", "volume"):
                tolerance = 1e-6 if name == "qlib" else 1e-12  # Qlib stores float32
                assert bar[column] == pytest.approx(known[column] or 0, rel=tolerance), (name, column)
