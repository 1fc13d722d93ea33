import json
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import webdataset

from candlewick_data import shards as shards_module
from candlewick_data.errors import CandlewickError
from candlewick_data.prepare import prepare
from candlewick_data.shards import Shards
from candlewick_data.staging import stage_shards
from scripts.simulated_shards import write_simulated_shards
from tests.data.candles import contents, save, settings
from tests.support import random_walk


@pytest.fixture
def folder(sources, tmp_path):
    save(random_walk(300).assign(symbol="0700.HK/腾讯"), sources / "dotted.csv")
    return prepare(sources, tmp_path / "shards", settings("shard_rows=6000")).folder


def flip_a_bit(path):
    status, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_stock_webdataset_reads_what_the_index_points_at(folder):
    shards = Shards(folder)
    tars = [str(folder / name) for name in shards.hashes if name.endswith(".tar")]
    samples = list(webdataset.WebDataset(tars, shardshuffle=False).decode())
    assert [sample["json"]["symbol"] for sample in samples] == shards.symbols()
    assert "0700.HK/腾讯" in shards.symbols()
    for segment, sample in enumerate(samples):
        time, values = shards.read(segment, 5, 290)
        np.testing.assert_array_equal(sample["time.npy"][5:290], time.view("M8[ns]"))
        np.testing.assert_array_equal(sample["bars.npy"][5:290], values)
    with pytest.raises(IndexError):
        shards.read(0, 0, shards.segments.bars[0] + 1)


def test_a_moved_and_pickled_set_is_the_same(folder, tmp_path):
    shards = Shards(folder)
    _, expected = shards.read(3, 0, 100)
    copy, fingerprint = pickle.dumps(shards), shards.fingerprint
    del shards
    np.testing.assert_array_equal(pickle.loads(copy).read(3, 0, 100)[1], expected)
    assert Shards(shutil.move(folder, tmp_path / "moved")).fingerprint == fingerprint


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts descriptors as Linux lists them")  # noqa: PTH112
def test_open_files_are_bounded(folder, monkeypatch):
    monkeypatch.setattr(shards_module, "MAX_OPEN_FILES", 2)
    shards, before = Shards(folder), len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    assert len(shards.hashes) > 4
    for segment in range(len(shards.segments)):
        shards.read(segment, 0, 10)
    assert len(os.listdir("/proc/self/fd")) <= before + 2  # noqa: PTH208


@pytest.mark.parametrize("pattern", ["*.tar", "index.parquet", "manifest.json"])
@pytest.mark.parametrize("damage", [flip_a_bit, os.unlink, lambda path: os.truncate(path, 512)])
def test_damage_is_named_even_after_a_clean_check(folder, pattern, damage):
    Shards(folder).verify()
    damage(path := max(folder.glob(pattern)))
    with pytest.raises(CandlewickError, match=path.name):
        Shards(folder).verify()


def test_another_format_version_is_refused(folder):
    manifest = folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 3}))
    with pytest.raises(CandlewickError, match="format version 3"):
        Shards(folder)


def test_a_manifest_cannot_name_files_outside_its_folder(tmp_path):
    files = {"../outside": {"size": 0, "hash": ""}}
    (tmp_path / "manifest.json").write_bytes(shards_module.format_manifest({"files": files}))
    with pytest.raises(CandlewickError, match="altered"):
        stage_shards(tmp_path, tmp_path / "local")


def test_a_simulated_set_can_be_read_to_its_end(tmp_path):
    shards = Shards(write_simulated_shards(tmp_path / "simulated", bars=10**8, segments=70_000))
    assert shards.segments.bars.sum() >= 10**8
    assert not shards.read(69_999, 0, shards.segments.bars[-1])[1].any()


def test_ranks_share_one_local_copy(folder, tmp_path):
    with ThreadPoolExecutor(4) as ranks:
        (local,) = set(ranks.map(stage_shards, [folder] * 4, [tmp_path / "node"] * 4))
    assert contents(local) == contents(folder)
    flip_a_bit(damaged := max(local.glob("*.tar")))
    for tar in set(folder.glob("*.tar")) - {folder / damaged.name}:
        tar.unlink()  # only the damaged one may be copied again
    Shards(stage_shards(folder, tmp_path / "node")).verify()


def test_a_bad_copy_is_named_and_left_unfinished(folder, tmp_path):
    flip_a_bit(tar := max(folder.glob("*.tar")))
    with pytest.raises(CandlewickError, match=tar.name):
        stage_shards(folder, tmp_path / "node")
    assert not list(tmp_path.glob("node/*/manifest.json"))
