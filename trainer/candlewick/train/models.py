"""Builds the model that a stage trains, and the finished model from a checkpoint."""

from dataclasses import asdict
from typing import Any

import torch

from candlewick.model.bundle import Bundle
from candlewick.model.official import load_model
from candlewick.model.predictor import HIDDEN_MATRICES, Predictor
from candlewick.model.tokenizer import Tokenizer
from candlewick.train.checkpoints import Checkpoint
from candlewick.train.config import LoraConfig, TrainConfig, recipe_of
from candlewick.train.run import Run


def build_tokenizer(config: TrainConfig, start: Bundle | None, checkpoint: Checkpoint | None) -> Tokenizer:
    """Builds the tokenizer from a checkpoint, or else from the starting model, or else at random."""
    torch.manual_seed(config.seed)
    tokenizer = Tokenizer(config.tokenizer.architecture)
    if checkpoint:
        tokenizer.load_state_dict(checkpoint.weights())
    elif start:
        tokenizer.load_state_dict(start.tokenizer.state_dict())
    tokenizer.encoder.recompute = tokenizer.decoder.recompute = config.activation_checkpointing
    return tokenizer


def build_predictor(
    config: TrainConfig, start: Bundle | None, checkpoint: Checkpoint | None, merge: bool = False
) -> Predictor:
    """Builds the predictor likewise. `merge` folds any LoRA adapters into its weights."""
    torch.manual_seed(config.seed)
    predictor = Predictor(config.predictor.architecture)
    if start:
        predictor.set_covariates(start.covariates)
        predictor.load_state_dict(start.predictor.state_dict())
    if config.predictor.hide_dates:
        _hide_dates(predictor)
    adapters = _add_adapters(predictor, config.lora) if config.lora.rank else None
    predictor.set_covariates(config.covariates.inputs)  # after the freezing, so that LoRA trains them too
    if checkpoint:
        predictor.load_state_dict(checkpoint.weights())
    if adapters and merge:
        adapters.merge_and_unload()
    predictor.trunk.recompute = config.activation_checkpointing
    return predictor


def assemble(run: Run, config: TrainConfig, checkpoint: Checkpoint | None) -> Bundle:
    """Returns an uncalibrated bundle of the run's frozen tokenizer and a checkpoint's predictor."""
    predictor, record = build_predictor(config, None, checkpoint, merge=True).eval(), run.record()
    tokenizer = load_model(Tokenizer, run.tokenizer)
    return Bundle(
        tokenizer, predictor, record.context, record.last_training_date, recipe=recipe_of(asdict(config))
    )


def _hide_dates(predictor: Predictor) -> None:
    """A table whose rows are all the same tells nothing, and the official classes still load it."""
    for field in {"day", "month"} & set(predictor.calendar):  # with moves there are none
        table = predictor.calendar[field].get_parameter("weight").requires_grad_(False)
        table.copy_(table.mean(0))


def _add_adapters(predictor: Predictor, lora: LoraConfig) -> Any:
    """Freezes the predictor and adds LoRA adapters to it, in place."""
    import peft  # an extra

    settings = peft.LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=list(HIDDEN_MATRICES))
    return peft.LoraModel(predictor, settings, "default")
