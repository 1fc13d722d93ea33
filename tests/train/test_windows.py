from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from candlewick.model.inputs.levels import CLIP
from candlewick.train.data.levels import read_bars
from candlewick.train.data.loader import MicroBatches
from candlewick.train.data.windows import Windows
from candlewick.train.world import World
from candlewick.windows.history import CLOSE
from candlewick_data.shards import Shards
from tests.support import random_walk
from tests.train.support import make_shards, planned


def windows_of(folder, *overrides, stage="predictor", split="train"):
    return Windows(Shards(folder), planned(folder, "model=tiny", *overrides), stage, split)


@given(step=st.integers(0, 10**9), ranks=st.sampled_from([2, 3, 4]), size=st.sampled_from([1, 2, 6]))
def test_a_step_has_the_same_windows_however_it_is_divided(shards, step, ranks, size):
    windows = windows_of(shards, "batch_size=72", "window=16", f"micro_batch_size={size}")
    shares = [
        MicroBatches(windows, range(step, step + 1), World("cpu", rank, ranks)) for rank in range(ranks)
    ]
    dealt = [share[turn].bars for turn in range(len(shares[0])) for share in shares]
    torch.testing.assert_close(torch.cat(dealt), windows.batch(step, 0, 72).bars, rtol=0, atol=0)
    cuts = windows.cuts(step)
    assert len(set(zip(cuts.segment, cuts.start + cuts.context, strict=True))) == 72


def test_the_seed_moves_training_windows_but_not_validation_ones(shards):
    for split, same in (("train", False), ("validation", True)):
        first, second = (windows_of(shards, f"seed={seed}", split=split).cuts(0).start for seed in (0, 1))
        assert np.array_equal(first, second) == same


@pytest.mark.parametrize("stage", ["tokenizer", "predictor"])
def test_scored_bars_stay_inside_their_split(tmp_path, stage):
    dates = ["split.validation_from=2020-02-01", "split.test_from=2020-02-10"]
    folder = make_shards(tmp_path, {"stock/us/1h/A": random_walk(1500)}, *dates)
    scored, read = {}, {}
    for split in ("train", "validation"):
        windows = windows_of(folder, "batch_size=4096", "window=64", stage=stage, split=split)
        read[split], _ = read_bars(windows.shards, windows.cuts(0), 64)
        scored[split] = read[split][windows.batch(0, 0, 4096).scored]
    assert read["train"].max() == scored["train"].max() == pd.Timestamp("2020-01-31 23:00")
    assert scored["validation"].min() == pd.Timestamp("2020-02-01")
    assert read["validation"].max() == scored["validation"].max() == pd.Timestamp("2020-02-09 23:00")
    assert read["validation"].min() < pd.Timestamp("2020-02-01")


def test_later_bars_change_nothing_before_them(shards):
    windows = windows_of(shards, "batch_size=1", "window=128")
    real = windows.shards
    for step in range(30):
        cuts = windows.cuts(step)
        edit = int(np.random.default_rng(step).integers(cuts.context[0], 128))

        def read_edited(segment, start, stop, edit=edit):
            timestamps, bars = real.read(segment, start, stop)
            return timestamps, bars * np.where(np.arange(len(bars)) >= edit, 7, 1)[:, None]

        windows.shards = real
        before = windows.batch(step, 0, 1)
        windows.shards = SimpleNamespace(read=read_edited, segments=real.segments)
        after = windows.batch(step, 0, 1)
        assert torch.equal(before.bars[:, :edit], after.bars[:, :edit])
        assert torch.equal(before.scored[:, : edit + 1], after.scored[:, : edit + 1])
        assert not torch.equal(before.bars[:, edit:], after.bars[:, edit:])


def test_statistics_come_from_a_context_that_is_never_scored(shards):
    windows = windows_of(shards, "batch_size=2048", "window=256")
    contexts, batch = windows.cuts(0).context, windows.batch(0, 0, 2048)
    assert (contexts.min(), contexts.max()) == (32, 255)
    for context, bars, scored in zip(contexts[:50], batch.bars, batch.scored, strict=False):
        assert bars[:context, CLOSE].mean().abs() < 1e-4
        assert bars[:context, CLOSE].std(correction=0) == pytest.approx(1, abs=1e-3)
        assert scored.int().argmax() == context


def test_short_segments_are_padded_and_masked(tmp_path):
    weekly = random_walk(20, frequency="7D", start="2019-01-07")
    folder = make_shards(tmp_path, {"stock/us/1w/SHORT": weekly, "stock/us/1h/LONG": random_walk(900)})
    batch = windows_of(folder, "batch_size=512", "window=64").batch(0, 0, 512)
    short = batch.length == 20
    assert short.any()
    assert batch.scored[short].any(1).all()
    assert not batch.scored[short, 20:].any()
    assert batch.bars.isfinite().all()


def test_volume_is_zeroed_in_a_twentieth_of_training_windows(shards):
    for split, share in (("train", 0.05), ("validation", 0)):
        bars = windows_of(shards, "batch_size=8192", "window=16", split=split).batch(0, 0, 8192).bars
        no_volume, no_amount = (bars[..., 4:] == 0).all(1).T
        assert torch.equal(no_volume, no_amount)
        assert no_volume.float().mean() == pytest.approx(share, abs=0.008)


def test_mirroring_turns_the_prices_of_that_share_of_training_windows_upside_down(shards):
    for split, share in (("train", 0.3), ("validation", 0)):
        plain, mixed = (
            windows_of(shards, "batch_size=2048", "window=16", f"mirror={mirror}", split=split).batch(
                0, 0, 2048
            )
            for mirror in (0, 0.3)
        )
        turned = (mixed.bars != plain.bars).any((1, 2))
        assert turned.float().mean() == pytest.approx(share, abs=0.03)
        opens, highs, lows, closes, *trading = plain.bars[turned].unbind(-1)
        torch.testing.assert_close(
            mixed.bars[turned], torch.stack([-opens, -lows, -highs, -closes, *trading], -1)
        )
        assert torch.equal(mixed.scored, plain.scored)


@pytest.mark.parametrize("window", [64, 512, 2048])
def test_few_scored_closes_are_clipped_even_in_a_trend(tmp_path, window):
    candles = random_walk(8000)
    candles[["open", "high", "low", "close"]] *= np.exp(0.002 * np.arange(8000))[:, None]
    folder = make_shards(tmp_path, {"stock/us/1h/A": candles})
    batch = windows_of(folder, "batch_size=256", f"window={window}").batch(0, 0, 256)
    assert 0 < (batch.bars[..., CLOSE][batch.scored].abs() >= CLIP).float().mean() < 0.05


def test_sampled_shares_follow_weights_given_at_training_time(tmp_path):
    series = {
        "stock/us/1h/A": random_walk(6000),
        "stock/lse/1h/B": random_walk(6000, 1),
        "crypto/binance/30min/C": random_walk(12000, 2, frequency="30min"),
    }
    folder = make_shards(tmp_path, series, "split.validation_from=2020-07-01", "split.test_from=2020-08-01")
    for overrides, expected in [
        ([], {"us": 1, "lse": 1, "binance": 4}),
        (["mixture.classes.crypto=1", "mixture.exchanges.lse=3"], {"us": 1, "lse": 3, "binance": 2}),
        (["mixture.frequencies.30min=0"], {"us": 1, "lse": 1, "binance": 0}),
        (["mixture.classes.crypto=1", "mixture.temperature=2"], {"us": 1, "lse": 1, "binance": 2**0.5}),
    ]:
        windows = windows_of(folder, "batch_size=64", *overrides)
        segments = np.concatenate([windows.cuts(step).segment for step in range(100)])
        drawn = np.bincount(windows.shards.segments.group[segments], minlength=3) / len(segments)
        shares = {group.exchange: share for group, share in zip(windows.shards.groups, drawn, strict=True)}
        total = sum(expected.values())
        assert shares == pytest.approx({name: weight / total for name, weight in expected.items()}, abs=0.002)
