"""`split.train_from` leaves earlier bars out, as if the files began there."""

import numpy as np
import pytest

from candlewick import CandlewickError, prepare
from candlewick.report.data import write_data_report
from candlewick_data.shards import Shards
from tests.support import eventful_walk

READ = {"read": {"covariates": ["noise"], "categorical": ["event"]}}


def write(folder, since="2000"):
    folder.mkdir()
    for seed, bars in enumerate((3000, 2000, 1020, 600)):
        candles = eventful_walk(bars, seed)
        candles = candles[candles.timestamp >= since]
        if len(candles):
            zoned = candles.assign(timestamp=candles.timestamp.dt.tz_localize("Asia/Tokyo"))
            zoned.to_parquet(folder / f"S{seed}.parquet")
    return folder


def contents(folder):
    shards = Shards(folder)
    segments = shards.segments
    found = {}
    for at, symbol in enumerate(shards.symbols()):
        whole = (at, 0, segments.bars[at])
        splits = segments.validation_start[at], segments.test_start[at]
        found[symbol] = (
            shards.read(*whole),
            shards.read_instants(*whole),
            shards.read_covariates(*whole),
            splits,
        )
    return found


def test_the_shards_read_as_those_of_shorter_files_and_need_no_new_cleaning(tmp_path):
    candles = write(tmp_path / "all")
    prepare(candles, tmp_path / "shards", READ)
    summary = prepare(candles, tmp_path / "shards", READ | {"split": {"train_from": "2020-02-11"}})
    prepare(write(tmp_path / "later", "2020-02-11"), tmp_path / "expected", READ)
    assert contents(tmp_path / "shards").keys() == {"S0", "S1"}
    np.testing.assert_equal(contents(tmp_path / "shards"), contents(tmp_path / "expected"))
    assert summary.series_cleaned == 0
    assert "Training from 2020-02-11, which leaves out 3,588 of the kept bars" in str(summary)
    assert "leaves out 3,588" in write_data_report(summary).read_text()

    prepare(candles, tmp_path / "shards", READ)
    assert Shards(tmp_path / "shards").segments.bars.sum() == 6620


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"train_from": "2021-01-01"}, "No series has enough clean bars from split.train_from"),
        (
            {"train_from": "2020-03-01", "validation_from": "2020-02-01"},
            "must be before split.validation_from",
        ),
        ({"train_from": "2020-03-01", "test_from": "2020-03-01"}, "must be before split.test_from"),
        ({"train_from": "lately"}, "split.train_from"),
    ],
)
def test_a_date_that_cannot_work_is_refused(split, message, tmp_path):
    with pytest.raises(CandlewickError, match=message):
        prepare(write(tmp_path / "all"), tmp_path / "shards", {"split": split})
