"""The model card, as the Hub's library and a Markdown renderer read it."""

import shutil
from dataclasses import replace
from html import escape
from unittest import mock

import pytest
from huggingface_hub import ModelCard, constants
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from candlewick import CandlewickError
from candlewick.model.bundle import Bundle
from candlewick.model.card import Provenance, model_card
from candlewick.model.hub import public_name
from candlewick.model.official import weights_hash
from tests.support import PARITY, random_bundle


@given(st.text(st.sampled_from("a1_*`[]()<>|&;#~!\\-:/$ \n"), min_size=1).map("x{}x".format))
@example("<img src=x onerror=alert(1)> [a](http://b) | _c_\n---\nlicense: mit")
def test_a_users_text_stays_text(name):
    provenance = Provenance(scores={name: 1.0}, markets=[{"asset_class": name}], settings={name: 1})
    card = ModelCard(model_card({"Base model": name}, provenance, "levels", ()))
    assert card.data.license is None
    assert card.data.eval_results[0].metric_name == name
    page = MarkdownIt("js-default", {"html": True}).render(card.text)
    shown = escape(" ".join(name.split()), quote=False)
    assert f"<li>Base model: {shown}</li>" in page
    assert page.count(f"<td>{shown}</td>") == 3


@pytest.mark.parametrize(
    ("trained", "calibration", "seen"),
    [
        ("2024-01-31", None, "2024-03-01T10:00:00"),
        ("2024-01-31", {"last_bar": "2024-03-01 11:00:00"}, "2024-03-01T11:00:00"),
        (None, None, "unknown"),
    ],
)
def test_the_last_bar_seen_counts_validation_and_calibration(trained, calibration, seen, tmp_path):
    bundle = replace(random_bundle(), last_training_date=trained, last_validation_date="2024-03-01T10:00:00")
    folder = replace(bundle, calibration=calibration).save(tmp_path / "model")
    assert f"- Last bar seen: {seen}\n" in (folder / "README.md").read_text()


@pytest.fixture
def hub_cache(tmp_path):
    """An offline Hub, whose cache is this folder."""
    with mock.patch.multiple(constants, HF_HUB_OFFLINE=True, HF_HUB_CACHE=str(tmp_path)):
        yield tmp_path


def test_a_hub_id_may_name_a_tag_a_branch_or_a_commit(hub_cache):
    repository = hub_cache / "models--someone--kronos"
    hashes = {}
    for seed, reference in enumerate(["main", "v1.0", "refs/pr/2"]):
        bundle = random_bundle(seed=seed)
        bundle.save(repository / "snapshots" / (str(seed) * 40))
        (repository / "refs" / reference).parent.mkdir(parents=True, exist_ok=True)
        (repository / "refs" / reference).write_text(str(seed) * 40)
        hashes[seed] = weights_hash(bundle.predictor)
    for suffix, seed in {"": 0, "@v1.0": 1, "@refs/pr/2": 2, "@" + "1" * 40: 1}.items():
        assert weights_hash(Bundle.load(f"someone/kronos{suffix}").predictor) == hashes[seed]
    with pytest.raises(CandlewickError, match="hf download someone/kronos --revision v2 "):
        Bundle.load("someone/kronos@v2")


def test_a_revision_of_a_released_predictor_finds_its_tokenizer(hub_cache):
    for name, part in (("Kronos-mini", "predictor"), ("Kronos-Tokenizer-2k", "tokenizer")):
        repository = hub_cache / f"models--NeoQuasar--{name}"
        shutil.copytree(PARITY / part, repository / "snapshots" / ("a" * 40))
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text("a" * 40)
    assert Bundle.load("NeoQuasar/Kronos-mini@" + "a" * 40).context == 2048


def test_a_folder_is_named_without_its_path_even_if_it_looks_like_a_revision(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random_bundle().save("mine/kronos@v1")
    assert Bundle.load("mine/kronos@v1").context == 256
    assert public_name("mine/kronos@v1") == "kronos@v1"
    assert public_name(tmp_path / "first" / "model") == "first/model"
