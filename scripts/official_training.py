"""Trains the official classes in a bare loop, for benchmark_training.py. Their checkout is on sys.path."""

import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import nn

from candlewick.model.official import config_file
from candlewick.train.config import StageName, TrainConfig
from candlewick.train.data.windows import Batch
from candlewick.train.step.objectives import Outcome


class OfficialTokenizer(nn.Module):
    judged_by = "mse_full"

    def __init__(self, config: TrainConfig) -> None:
        from model import KronosTokenizer

        super().__init__()
        self.model = KronosTokenizer(**config_file(config.tokenizer.architecture))

    def forward(self, batch: Batch) -> Outcome:
        decoded, bsq_loss, *_ = self.model(batch.bars)
        coarse, full = (((each - batch.bars).square().mean(-1) * batch.scored).sum(1) for each in decoded)
        loss = (coarse + full + bsq_loss * batch.scored.sum(1)) / 2
        unused = torch.zeros_like(batch.scored, dtype=torch.long)
        return Outcome({"loss": loss, "mse_full": full}, unused, unused)


class OfficialPredictor(nn.Module):
    judged_by = "loss"

    def __init__(self, config: TrainConfig, tokenizer: Path) -> None:
        from model import Kronos, KronosTokenizer

        super().__init__()
        self.model = Kronos(**config_file(config.predictor.architecture))
        with redirect_stdout(None):
            self.tokenizer = KronosTokenizer.from_pretrained(tokenizer).requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.tokenizer.eval()
        self.model.dep_layer.train()  # in eval mode it would see later bars. It has no dropout.
        return self

    def forward(self, batch: Batch) -> Outcome:
        with torch.no_grad():
            coarse, fine = self.tokenizer.encode(batch.bars, half=True)
        targets = coarse[:, 1:], fine[:, 1:]
        logits = self.model(
            *(coarse[:, :-1], fine[:, :-1], batch.conditions[:, :-1].float()),
            use_teacher_forcing=not self.training,
            s1_targets=targets[0],
        )
        losses = sum(
            F.cross_entropy(scores.flatten(0, 1).float(), tokens.flatten(), reduction="none").view_as(tokens)
            for scores, tokens in zip(logits, targets, strict=True)
        )
        return Outcome({"loss": (losses * batch.scored[:, 1:]).sum(1) / 2}, coarse, fine)


def official_objective(config: TrainConfig, stage: StageName, tokenizer: Path) -> Any:
    torch.manual_seed(config.seed)
    objective = OfficialTokenizer(config) if stage == "tokenizer" else OfficialPredictor(config, tokenizer)
    return objective.to(config.accelerator).train()


def timed_steps(
    objective: nn.Module, batches: list[Batch], config: TrainConfig, stage: StageName, tuned: bool
) -> Iterator[float]:
    """Trains the stage, and yields the seconds so far after each `log_every_steps` steps.

    As shipped, that is float32 and plain AdamW. Tuned, it is compiled, with fused AdamW and our precision.
    """
    schedule, on_gpu = config.stage(stage), config.accelerator == "cuda"
    trained = [p for p in objective.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": schedule.weight_decay},
        {"params": [p for p in trained if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(schedule.beta1, schedule.beta2), fused=tuned or None)
    forward: Callable[[Batch], Outcome] = objective
    if tuned:
        with torch.no_grad():  # fills its rotary tables, which a CUDA graph would overwrite
            objective(batches[0])
        forward = torch.compile(objective, dynamic=False, mode="reduce-overhead" if on_gpu else None)
    start = time.perf_counter()
    for step, batch in enumerate(batches):
        for group in optimizer.param_groups:
            group["lr"] = schedule.lr_at(step)
        torch.compiler.cudagraph_mark_step_begin()
        with torch.autocast(config.accelerator, torch.bfloat16, tuned and config.precision == "bf16"):
            loss = forward(batch).parts["loss"].sum() * batch.weight
        loss.backward()
        nn.utils.clip_grad_norm_(trained, schedule.clip)
        optimizer.step()
        optimizer.zero_grad()
        if (step + 1) % config.log_every_steps == 0:
            loss.item()  # waits for the device
            yield time.perf_counter() - start
