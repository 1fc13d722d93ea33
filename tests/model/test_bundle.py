import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from safetensors.torch import load_file, save_file

from candlewick import CandlewickError
from candlewick.model.bundle import Bundle
from candlewick.model.hub import RELEASED_WEIGHTS
from candlewick.model.official import load_model, save_model
from candlewick.model.predictor import Predictor
from tests.support import PARITY, candlewick, random_bundle


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def saved(tmp_path):
    return random_bundle().save(tmp_path / "bundle")


@pytest.mark.parametrize("part", ["tokenizer", "predictor"])
@pytest.mark.parametrize("seed", range(3))
def test_one_flipped_bit_in_the_weights_is_refused(saved, part, seed):
    file = saved / part / "model.safetensors"
    content, chance = bytearray(file.read_bytes()), random.Random(seed)
    content[chance.randrange(len(content) // 10, len(content))] ^= 1 << chance.randrange(8)
    file.write_bytes(content)
    with pytest.raises(CandlewickError, match=f"{part}/model.safetensors is damaged"):
        Bundle.load(saved)


def test_an_official_file_whose_second_half_is_zeros_is_refused(tmp_path):
    file = shutil.copytree(PARITY, tmp_path / "official") / "predictor" / "model.safetensors"
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(CandlewickError, match="only zeros in"):
        Bundle.load(tmp_path / "official")


def test_a_bundle_comes_back_whole(tmp_path):
    bundle = random_bundle()
    bundle.last_training_date, bundle.calibration = "2024-05-01", {"width": [1.5]}
    loaded = Bundle.load(bundle.save(tmp_path / "bundle"))
    assert (loaded.context, loaded.last_training_date, loaded.calibration) == (
        256,
        "2024-05-01",
        {"width": [1.5]},
    )
    for part in ("tokenizer", "predictor"):
        ours, theirs = (getattr(each, part).state_dict() for each in (bundle, loaded))
        torch.testing.assert_close(ours, theirs, atol=0, rtol=0)
    assert "2024-05-01" in (tmp_path / "bundle" / "README.md").read_text()


def test_a_retuned_tokenizer_beside_the_old_predictor_is_refused(saved):
    save_model(random_bundle(seed=1).tokenizer, saved / "tokenizer")
    with pytest.raises(CandlewickError, match="another tokenizer"):
        Bundle.load(saved)
    with pytest.raises(CandlewickError, match="another tokenizer"):
        Bundle.load(saved / "predictor", tokenizer=saved / "tokenizer")


def test_a_predictor_from_another_bundle_is_refused(saved, tmp_path):
    other = random_bundle(seed=1).save(tmp_path / "other")
    shutil.copytree(other / "predictor", saved / "predictor", dirs_exist_ok=True)
    with pytest.raises(CandlewickError, match="another tokenizer"):
        Bundle.load(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_layers": 4}, r"Missing: transformer\.2\."),
        ({"n_layers": 1}, r"Unexpected: transformer\.1\."),
        ({"ff_dim": 32}, r"Wrong shape: transformer\.0\.ffn"),
    ],
)
def test_weights_that_do_not_fit_their_config_are_refused(saved, change, message):
    edit_json(saved / "predictor" / "config.json", **change)
    with pytest.raises(CandlewickError, match=message):
        Bundle.load(saved)


def test_missing_and_damaged_files_are_named(saved, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(CandlewickError, match=r"config\.json is missing"):
        Bundle.load(tmp_path / "empty")
    with pytest.raises(CandlewickError, match="No model folder"):
        Bundle.load(str(tmp_path / "absent"))
    with pytest.raises(CandlewickError, match="--tokenizer"):
        Bundle.load(PARITY / "predictor")
    with pytest.raises(CandlewickError, match="does not hold a predictor"):
        Bundle.load(PARITY / "tokenizer", tokenizer=PARITY / "predictor")
    os.truncate(saved / "tokenizer" / "model.safetensors", 5000)
    with pytest.raises(CandlewickError, match=r"model\.safetensors is damaged"):
        Bundle.load(saved)


def test_a_hub_id_without_a_network_names_the_files_and_the_remedy(tmp_path):
    load = "from candlewick.model.bundle import Bundle; Bundle.load('NeoQuasar/Kronos-small')"
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    message = subprocess.run([sys.executable, "-c", load], env=offline, capture_output=True, text=True).stderr
    assert "model.safetensors could not be had" in message
    assert "hf download" in message


@pytest.fixture
def behind_a_refusing_proxy(tmp_path):
    """The environment of a process whose every request ends at a proxy on loopback, which answers 403."""

    class Refusing(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Refusing) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield {key: value for key, value in os.environ.items() if "proxy" not in key.lower()} | {
            "https_proxy": f"http://127.0.0.1:{proxy.server_port}",
            "HF_ENDPOINT": "https://hub.invalid",
            "HF_HUB_CACHE": str(tmp_path),
        }
        proxy.shutdown()


def test_a_proxys_refusal_is_a_plain_error(behind_a_refusing_proxy):
    result = candlewick("audit", "--model", "NeoQuasar/Kronos-mini", check=False, env=behind_a_refusing_proxy)
    assert "could not be had from the Hugging Face Hub (ProxyError)" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_released_predictor_finds_its_tokenizer_in_the_hub_cache(tmp_path, behind_a_refusing_proxy):
    for name, part in (("Kronos-mini", "predictor"), ("Kronos-Tokenizer-2k", "tokenizer")):
        repository = tmp_path / f"models--NeoQuasar--{name}"
        shutil.copytree(PARITY / part, repository / "snapshots" / ("a" * 40))
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text("a" * 40)
    load = "from candlewick.model.bundle import Bundle; print(Bundle.load('NeoQuasar/Kronos-mini').context)"
    for env in (behind_a_refusing_proxy, behind_a_refusing_proxy | {"HF_HUB_OFFLINE": "1"}):
        assert subprocess.check_output([sys.executable, "-c", load], env=env, text=True).strip() == "2048"


def test_a_later_format_is_refused(saved):
    edit_json(saved / "candlewick.json", format_version=4)
    with pytest.raises(CandlewickError, match="format 4"):
        Bundle.load(saved)


def test_a_bundle_that_requires_an_unknown_feature_is_refused(saved):
    edit_json(saved / "candlewick.json", requires=["order-books"])
    with pytest.raises(CandlewickError, match="requires order-books"):
        Bundle.load(saved)


def test_saving_replaces_a_bundle_but_nothing_else(saved):
    random_bundle(seed=1).save(saved)
    (saved / "notes.txt").write_text("mine")
    with pytest.raises(CandlewickError, match=r"notes\.txt"):
        random_bundle(seed=2).save(saved)
    assert torch.equal(
        Bundle.load(saved).predictor.fusion.weight, random_bundle(seed=1).predictor.fusion.weight
    )


def test_frozen_calendar_tables_use_their_own_official_names(tmp_path):
    config = random_bundle().predictor.config
    config.learn_te = False
    save_model(Predictor(config), tmp_path)
    assert "time_emb.hour_embed.emb.weight" in load_file(tmp_path / "model.safetensors")
    assert not load_model(Predictor, tmp_path).calendar["hour"].weight.requires_grad


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Official folders that stand for Kronos-mini and its tokenizer."""
    for part, name in (("predictor", "Kronos-mini"), ("tokenizer", "Kronos-Tokenizer-2k")):
        digest = hashlib.sha256((PARITY / part / "model.safetensors").read_bytes()).hexdigest()
        monkeypatch.setitem(RELEASED_WEIGHTS, digest, f"NeoQuasar/{name}")
    return [shutil.copytree(PARITY / part, tmp_path / part) for part in ("predictor", "tokenizer")]


def retrain(folder):
    weights = load_file(folder / "model.safetensors")
    save_file({name: tensor * 1.01 for name, tensor in weights.items()}, folder / "model.safetensors")


def test_a_copy_of_a_released_model_has_its_context_and_its_date(released):
    bundle = Bundle.load(*released)
    assert (bundle.context, bundle.last_training_date) == (2048, "2024-06-30")


def test_a_released_predictor_refuses_another_tokenizer(released):
    retrain(released[1])
    with pytest.raises(CandlewickError, match="reads the tokens of NeoQuasar/Kronos-Tokenizer-2k"):
        Bundle.load(*released)


def test_a_tuned_copy_of_a_released_model_has_no_known_date(released):
    retrain(released[0])
    assert Bundle.load(*released).last_training_date is None
