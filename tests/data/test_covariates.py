import json
import tarfile

import numpy as np
import pandas as pd
import pytest
import webdataset

from candlewick_data.covariates import codes_of
from candlewick_data.errors import CandlewickError
from candlewick_data.prepare import PrepareConfig, prepare
from candlewick_data.prepare.inspection import inspect, inspect_shards
from candlewick_data.read import read_candles
from candlewick_data.read.config import ReadConfig
from candlewick_data.read.schedule import read_schedule
from candlewick_data.settings import build_settings, read_settings
from candlewick_data.shards import Shards
from tests.support import random_walk

BOTH = {"covariates": ["funding"], "categorical": ["event"]}


def market(bars=400, seed=0, **options):
    """Each covariate follows from its bar's prices, so a shifted row shows."""
    candles = random_walk(bars, seed, **options)
    rises = candles.close > candles.open
    return candles.assign(
        funding=(candles.open - candles.close).where(candles.volume > 2000),
        event=np.where(candles.volume > 5000, None, np.where(rises, "none", f"fall {seed}")),
    )


def prepared(folder, *overrides):
    overrides = ["read.covariates=[funding]", "read.categorical=[event]", *overrides]
    config = build_settings(PrepareConfig, read_settings(overrides=overrides))
    return prepare(folder / "in", folder / "shards", config)


def save(folder, **series):
    (folder / "in").mkdir(exist_ok=True)
    for name, candles in series.items():
        candles.to_parquet(folder / "in" / f"{name}.parquet")


def assert_covariates(found, expected):
    np.testing.assert_allclose(found["funding"], expected["funding"], atol=1e-9)
    assert found["event"].astype("str").fillna("").tolist() == expected["event"].fillna("").tolist()


def assert_stored(shards, **series):
    for segment, symbol in enumerate(shards.symbols()):
        span = segment, 3, shards.segments.bars[segment]
        stored = shards.read_covariates(*span)
        expected = series[symbol].set_index("timestamp").loc[shards.read(*span)[0].view("M8[ns]")]
        np.testing.assert_array_equal(stored["funding"], expected["funding"])
        codes = np.where(expected["event"].isna(), np.nan, codes_of(expected["event"].fillna("")))
        np.testing.assert_array_equal(stored["event"], codes)


WRITERS = {
    "a.csv": lambda candles, file: candles.to_csv(file, index=False),
    "european.csv": lambda candles, file: candles.to_csv(file, index=False, sep=";", decimal=","),
    "backwards.csv": lambda candles, file: candles[::-1].rename(columns=str.upper).to_csv(file, index=False),
    "a.parquet": lambda candles, file: candles.astype({"event": "category"}).to_parquet(file),
    "a.jsonl": lambda c, file: c.to_json(file, orient="records", lines=True, date_format="iso"),
    "a.xlsx": lambda candles, file: candles.to_excel(file, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_covariates_are_read_from_any_format(tmp_path, name):
    candles = market(60)
    WRITERS[name](candles, tmp_path / name)
    found = read_candles(tmp_path / name, **BOTH)
    assert_covariates(found, candles)
    assert_covariates(read_candles(found, **BOTH), candles)
    pd.testing.assert_frame_equal(found.drop(columns=["funding", "event"]), read_candles(tmp_path / name))


def test_a_label_is_the_same_whatever_wrote_it(tmp_path):
    candles = random_walk(4).assign(regime=[1, 2, None, 1], flag=[True, False] * 2, size=[1, np.inf, 3, 4])
    candles.assign(number=candles.flag).to_csv(tmp_path / "a.csv", index=False)
    for source in (tmp_path / "a.csv", candles.assign(number=candles.flag).astype({"regime": "Int64"})):
        found = read_candles(source, covariates=["number", "size"], categorical=["regime", "flag"])
        assert found["regime"].astype("str").fillna("").tolist() == ["1", "2", "", "1"]
        assert found["flag"].tolist() == ["true", "false"] * 2
        np.testing.assert_array_equal(found[["number", "size"]].T, [[1, 0, 1, 0], [1, np.nan, 3, 4]])


def test_a_covariate_is_not_taken_for_a_column_of_the_candles():
    candles = random_walk(20).drop(columns="amount")
    found = read_candles(
        candles.assign(value=7.0, name=["a", "b"] * 10), covariates=["value"], categorical=["name"]
    )
    pd.testing.assert_frame_equal(found.drop(columns=["value", "name"]), read_candles(candles))


def test_the_latest_version_of_a_bar_brings_its_own_covariates(tmp_path):
    candles = market(200, start="2020-01-25")
    revised = candles.assign(funding=1.0, event="revised")
    pd.concat([candles[:170], revised[5:6]]).to_csv(tmp_path / "A-2020-01.csv", index=False)
    revised[160:].to_csv(tmp_path / "A-2020-02.csv", index=False)
    expected = pd.concat([candles[:5], revised[5:6], candles[6:160], revised[160:]])
    assert_covariates(read_candles(tmp_path, **BOTH), expected)


def test_labels_from_a_file_a_day_are_all_kept(tmp_path):
    table = pd.concat(market(5, seed, frequency="1D").assign(symbol=f"S{seed}") for seed in range(3))
    table["event"] = table["timestamp"].dt.day_name()
    for day, rows in table.groupby("timestamp"):
        rows.to_csv(tmp_path / f"{day:%Y-%m-%d}.csv", index=False)
    assert_covariates(read_candles(tmp_path, **BOTH), table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": ["fundng"]}, r"a\.csv: there is no column for .*'fundng'.* Did you mean 'funding'\?"),
        (
            {"covariates": ["event"]},
            r"line 4: the covariate event 'fall 0' is not a number.*read.categorical=\[event\]",
        ),
        ({"categorical": ["funding"]}, "'funding' has .* categories, and the limit is 256"),
        ({"covariates": ["Close"]}, "cannot be called 'Close'"),
    ],
)
def test_bad_covariates_are_refused(tmp_path, options, message):
    market().fillna({"event": "x"}).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(CandlewickError, match=message):
        read_candles(tmp_path / "a.csv", **options)


def test_covariates_stay_with_their_bars_through_cleaning_and_updates(tmp_path):
    first, second = market(900), market(seed=1)
    first.loc[400, "low"] = -1  # a cut
    first.loc[20, "volume"] = -1  # a repair
    save(tmp_path, A=first)
    prepared(tmp_path)
    save(tmp_path, B=second)
    assert prepared(tmp_path).series_cleaned == 1  # the other is copied

    shards = Shards(tmp_path / "shards")
    assert shards.symbols() == ["A", "A", "B"]
    assert shards.covariates == {"event": ["fall 0", "fall 1", "none"], "funding": None}
    assert_stored(shards, A=first, B=second)
    *_, sample = webdataset.WebDataset(
        list(map(str, shards.folder.glob("*.tar"))), shardshuffle=False
    ).decode()
    assert sample["json"]["covariates"] == ["event", "funding"]
    np.testing.assert_array_equal(sample["covariates.npy"][:, 1], second["funding"])
    assert "Covariate event: 3 categories" in inspect_shards(shards.folder)


def test_a_renamed_covariate_is_written_again(tmp_path):
    save(tmp_path, A=market().assign(rate=lambda candles: candles.funding))
    prepared(tmp_path)
    prepared(tmp_path, "read.covariates=[rate]")
    assert list(Shards(tmp_path / "shards").read_covariates(0, 0, 1)) == ["event", "rate"]


def test_shards_without_covariates_hold_no_trace_of_them(tmp_path):
    save(tmp_path, A=market())
    folder = prepare(tmp_path / "in", tmp_path / "shards").folder
    with tarfile.open(next(folder.glob("*.tar"))) as tar:
        assert [name.partition(".")[2] for name in tar.getnames()] == ["bars.npy", "json", "time.npy"]
        assert "covariates" not in json.load(tar.extractfile(tar.getnames()[1]))
    assert "covariates" not in json.loads((folder / "manifest.json").read_text())
    assert not pd.read_parquet(folder / "index.parquet").filter(like="covariate").size


def test_a_series_may_lack_a_column_only_when_that_is_asked_for(tmp_path):
    save(tmp_path, A=market(), B=market(seed=1).drop(columns="funding"))
    with pytest.raises(CandlewickError, match=r"(?s)B\.parquet.*'funding'.*read\.fill_absent=true"):
        prepared(tmp_path)
    prepared(tmp_path, "read.fill_absent=true", "synthetic.bars=1", "synthetic.frequencies=[1h]")
    shards = Shards(tmp_path / "shards")
    has_funding = {
        symbol: np.isfinite(shards.read_covariates(segment, 0, 200)["funding"]).any()
        for segment, symbol in enumerate(shards.symbols())
    }
    assert has_funding == {"A": True, "B": False, "synthetic-0": False}
    with pytest.raises(CandlewickError, match="No bar has a value of the covariate 'fundng'"):
        prepared(tmp_path, "read.fill_absent=true", "read.covariates=[fundng]")


def test_covariates_are_not_resampled_by_a_guessed_rule(tmp_path):
    with pytest.raises(CandlewickError, match=r"resample\.to cannot carry covariates"):
        prepared(tmp_path, "resample.to=[4h]")


def test_inspect_shows_the_columns_of_covariates(tmp_path):
    save(tmp_path, A=market().rename(columns={"funding": "Funding"}))
    shown = str(inspect(tmp_path / "in", build_settings(PrepareConfig, {"read": BOTH})))
    assert "covariate funding  'Funding'" in shown


@pytest.mark.parametrize(
    ("saved", "labels"),
    [
        (b'date,event\n"Mar 2, 2026",\n"Mar 3, 2026",cut\n', ["cut"]),
        ("date,event\n2026-03-02,≥2%\n2026-03-03,−1\n".encode(), ["−1", "≥2%"]),
        (f"date,event,note\n2026-03-02,cut,{'a' * 3000}\n2026-03-03,,café\n".encode("cp1252"), ["cut"]),
        (b"date;event;expected volume\n2026-03-02;cut;5\n2026-03-03;;6\n", ["cut"]),
    ],
    ids=["a named month without an event", "symbols in UTF-8", "a late accent", "an unused volume"],
)
def test_a_schedule_keeps_its_rows_and_labels(tmp_path, saved, labels):
    (tmp_path / "future.csv").write_bytes(saved)
    rows, found = read_schedule(tmp_path / "future.csv", ReadConfig(categorical=["event"]))
    assert (len(rows[None]), sorted(found)) == (2, labels)


@pytest.mark.parametrize(
    "name", ["f.csv.gz", "f.tsv", "f.xlsx", "f.parquet", "f.feather", "f.json", "f.jsonl"]
)
def test_a_schedule_may_be_any_kind_of_file_that_candles_may(tmp_path, name):
    table = pd.DataFrame({"date": ["2026-03-02", "2026-03-03", "2026-03-04"], "rate": [10, 25, 1]})
    file = tmp_path / name
    if name.endswith(("json", "jsonl")):
        table.to_json(file, orient="records", lines=name.endswith("l"))
    elif name.endswith("tsv"):
        file.write_text(table.to_csv(index=False, sep="\t").strip())
    else:
        writers = {".gz": table.to_csv, ".xlsx": table.to_excel, ".parquet": table.to_parquet}
        writers.get(file.suffix, table.to_feather)(file)
    rows, _ = read_schedule(file, ReadConfig(covariates=["rate"]))
    assert rows[None].covariates.tolist() == [[10, 25, 1]]
    assert list(rows[None].time.view("M8[ns]")) == list(pd.to_datetime(table["date"]))
