import fsspec
import pytest

from candlewick_data.errors import CandlewickError
from candlewick_data.prepare import prepare
from candlewick_data.shards import Shards
from candlewick_data.staging import stage_shards
from tests.data.candles import contents


@pytest.fixture
def bucket(monkeypatch):
    """A file system on a local S3 server, which every s3:// URL then leads to."""
    pytest.importorskip("s3fs")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    options = {
        "key": "test",
        "secret": "test",
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
    }
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    system = fsspec.filesystem("s3")
    system.mkdir("candles")
    yield system
    server.stop()


def test_sources_and_shards_come_from_s3(bucket, sources, tmp_path):
    bucket.put(str(sources), "candles/raw", recursive=True)
    prepare("s3://candles/raw", tmp_path / "from s3")
    assert prepare("s3://candles/raw", tmp_path / "from s3").files_read == 0
    prepare(sources, tmp_path / "local")
    assert contents(tmp_path / "from s3") == contents(tmp_path / "local")

    with pytest.raises(CandlewickError, match=r"manifest\.json"):
        stage_shards("s3://candles/shards", tmp_path / "node")
    bucket.put(str(tmp_path / "local"), "candles/shards", recursive=True)
    staged = Shards(stage_shards("s3://candles/shards/", tmp_path / "node"))
    staged.verify()
    assert contents(staged.folder) == contents(tmp_path / "local")
