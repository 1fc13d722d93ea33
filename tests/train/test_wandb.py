import json
import signal
import struct
from contextlib import nullcontext
from unittest import mock

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from candlewick_data.errors import CandlewickError, Interrupted
from tests.train.support import SMALL, metrics, train


def records(folder):
    """An offline run is a LevelDB log: after a 7-byte header, pieces of records in blocks of 32 KiB."""
    content, at, pieces = next(folder.glob("*.wandb")).read_bytes(), 7, b""
    while at < len(content):
        if -at % 32768 < 7:
            at += -at % 32768
        _, size, kind = struct.unpack_from("<IHB", content, at)
        pieces, at = pieces + content[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # whole, or last
            yield Record.FromString(pieces)
            pieces = b""


def test_rank_zero_logs_one_run_across_a_restart(two_ranks, shards, tmp_path):
    overrides = [*SMALL, "wandb.project=test", "strategy=zero3"]
    with pytest.raises(Interrupted):
        two_ranks.train(shards, tmp_path, overrides, ("signal", "predictor", [1], signal.SIGUSR1))
    assert "wandb failed" not in two_ranks.train(shards, tmp_path, overrides)

    folders = sorted((tmp_path / "wandb").glob("offline-run-*"))
    logged = [record for folder in folders for record in records(folder)]
    runs = [record.run for record in logged if record.HasField("run")]
    assert len(folders) == 2
    assert len({run.run_id for run in runs}) == 1
    assert {item.key: item.value_json for item in runs[0].config.update}["batch_size"] == "8"
    rows = [
        {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
        for record in logged
    ]
    for stage, split, name in [
        ("tokenizer", "train", "mse_full"),
        ("predictor", "validation", "loss/crypto"),
    ]:
        key = f"{stage}/{split}/{name}"
        expected = [(row["global_step"], row[name]) for row in metrics(tmp_path, stage, split)]
        assert [(row["global_step"], row[key]) for row in rows if key in row] == expected
    for picture in ("reconstruction", "forecast"):
        assert len(list(tmp_path.glob(f"wandb/offline-run-*/files/media/images/*/{picture}*.png"))) == 2


def test_wandb_is_off_unless_asked_for(finished_run):
    assert not (finished_run / "wandb").exists()


@pytest.mark.parametrize(
    ("fault", "error", "exit_code"),
    [
        (None, None, 0),
        (("signal", "predictor", [1], signal.SIGUSR1), Interrupted, 1),
        (("infinite loss", "predictor", range(8)), CandlewickError, 1),
    ],
)
def test_wandb_learns_how_a_run_ended_and_cannot_hold_up_a_requeue(shards, tmp_path, fault, error, exit_code):
    with mock.patch.object(wandb, "init") as init, pytest.raises(error) if error else nullcontext():
        train(shards, tmp_path, [*SMALL, "wandb.project=test"], fault)
    init.return_value.finish.assert_called_once_with(exit_code=exit_code)
    assert init.return_value.mark_preempting.called == (error is Interrupted)
    assert 0 < init.call_args.kwargs["settings"].finish_timeout < 30


@pytest.mark.parametrize("broken", ["init", "log"])
def test_a_wandb_failure_never_stops_training(shards, tmp_path, broken):
    init = mock.Mock()
    (init if broken == "init" else init.return_value.log).side_effect = ConnectionError("no route")
    with mock.patch.object(wandb, "init", init):
        messages = train(shards, tmp_path, [*SMALL, "wandb.project=test"])
    assert messages.count("wandb failed") == 1
    assert "The bundle is in" in messages
