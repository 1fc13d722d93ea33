"""A bundle never understates the bars that its model has seen, and passes on how it was trained."""

from dataclasses import replace
from unittest import mock

import pandas as pd
import pytest
from huggingface_hub import ModelCard, constants

from candlewick.model.bundle import Bundle
from candlewick.train.plan.resolve import make_plan
from candlewick.train.run import Run
from candlewick_data.shards import Shards
from tests.evaluate.support import evaluate
from tests.support import eventful_walk, random_bundle
from tests.train.support import ONE_CPU, QUICK, SMALL, make_shards, metrics, settings, train

TUNING = [*QUICK, "predictor.steps=6", "predictor.lr=3e-3", "calibration.effort=0"]


def test_the_bars_that_chose_the_checkpoint_count_as_seen_without_a_calibration(
    shards, finished_run, tmp_path
):
    bundle, prepared = Bundle.load(finished_run), Shards(shards)
    assert bundle.calibration is None
    assert pd.Timestamp(bundle.last_validation_date) == pd.Timestamp(prepared.test_from) - pd.Timedelta("1h")
    assert bundle.last_validation_date in (finished_run / "model" / "README.md").read_text()
    on_validation = evaluate(shards, {"k": bundle}, tmp_path, since=prepared.validation_from, windows=4)
    assert "The overlap flatters it" in on_validation.warnings[0]
    assert not any(
        "overlap" in each for each in evaluate(shards, {"k": bundle}, tmp_path, windows=4).warnings
    )


def test_unknown_training_dates_stay_unknown_after_tuning(shards, tmp_path):
    train(shards, tmp_path / "run", TUNING, model=random_bundle().save(tmp_path / "start"))
    tuned = Bundle.load(tmp_path / "run")
    assert tuned.facts["Weights"].startswith("predictor step")
    assert tuned.last_training_date is None
    since = Shards(shards).validation_from
    warnings = " ".join(evaluate(shards, {"k": tuned}, tmp_path / "out", since=since, windows=4).warnings)
    assert "The overlap flatters it" in warnings
    assert "training dates of k are unknown" in warnings


def test_tuning_on_earlier_bars_keeps_the_later_dates(shards, tmp_path):
    start = replace(random_bundle(), last_training_date="2030-01-01", last_validation_date="2030-06-01")
    train(shards, tmp_path / "run", TUNING, model=start.save(tmp_path / "start"))
    tuned = Bundle.load(tmp_path / "run")
    assert (tuned.last_training_date, tuned.last_validation_date) == ("2030-01-01", "2030-06-01")


def test_tuning_keeps_the_recipe_unless_told_otherwise(shards, tmp_path):
    recipe = [
        "mirror=0.5",
        "tokenizer.move_weight=5",
        "predictor.sampled_coarse=0",
        "predictor.hide_dates=true",
    ]
    train(shards, tmp_path / "first", [*SMALL, *recipe])
    train(shards, tmp_path / "tuned", [*TUNING, "predictor.sampled_coarse=0.2"], model=tmp_path / "first")
    config = Run(tmp_path / "tuned").record().settings
    assert (config.mirror, config.tokenizer.move_weight, config.predictor.hide_dates) == (0.5, 5, True)
    assert config.predictor.sampled_coarse == 0.2


@pytest.mark.parametrize(("given", "mirror"), [([], 0.5), (["covariates.past=[noise]"], 0)])
def test_a_recipe_gives_way_to_covariates_and_sets_nothing_else(tmp_path, given, mirror):
    shards = make_shards(tmp_path, {"stock/us/1h/A": eventful_walk(900)}, "read.covariates=[noise]")
    start = replace(random_bundle(), recipe={"mirror": 0.5, "wandb": {"project": "a stranger's"}})
    config = make_plan(settings(*given), {}, Shards(shards), ONE_CPU, start).config
    assert (config.mirror, config.wandb.project) == (mirror, None)


def test_the_card_gives_the_data_the_settings_and_the_scores(shards, finished_run):
    card = ModelCard.load(finished_run / "model" / "README.md")
    prepared = Shards(shards)
    bars = prepared.segments.validation_start[0]
    assert f"| stock | us | 1h | 2 | {2 * bars:,} | 2020-01-01 | {prepared.last_training_bar} |" in card.text
    assert "| predictor.steps | 60 |" in card.text
    assert card.data.base_model is None
    best = min(metrics(finished_run, "predictor", "validation")[1:], key=lambda row: row["loss"])
    scores = {result.metric_name: result.metric_value for result in card.data.eval_results}
    assert scores["Predictor loss"] == round(best["loss"], 4)
    assert scores["Predictor loss, crypto"] == round(best["loss/crypto"], 4)


@pytest.mark.slow
def test_a_card_names_the_base_model_and_its_ancestor_on_the_hub_but_no_path(shards, tmp_path):
    random_bundle().save(tmp_path / "models--someone--kronos" / "snapshots" / ("a" * 40))
    pinned = "someone/kronos@" + "a" * 40
    with mock.patch.multiple(constants, HF_HUB_OFFLINE=True, HF_HUB_CACHE=str(tmp_path)):
        train(shards, tmp_path / "first", TUNING, model=pinned)
    private = [f"loader.local_copy={tmp_path / 'copy'}", "wandb.entity=secret"]
    train(shards, tmp_path / "second", [*TUNING, *private], model=tmp_path / "first" / "model")
    for run, base in (("first", pinned), ("second", "first/model")):
        card = ModelCard.load(tmp_path / run / "model" / "README.md")
        assert card.data.base_model == "someone/kronos"
        assert f"- Base model: {base}, with weights" in card.text
        assert "CRPS of the close" in [result.metric_name for result in card.data.eval_results]
        written = card.content + (tmp_path / run / "model" / "candlewick.json").read_text()
        assert str(tmp_path) not in written
        assert "secret" not in written
