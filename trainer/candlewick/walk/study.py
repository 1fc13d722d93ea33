"""`walk_forward`, top to bottom: the checks, an update for each period, one evaluation and one backtest."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from candlewick.evaluate import loading
from candlewick.evaluate.config import EvaluateConfig
from candlewick.evaluate.kronos import Kronos
from candlewick.evaluate.records import save_json
from candlewick.evaluate.results import Evaluation
from candlewick.evaluate.retrained import Succession
from candlewick.evaluate.store import check_folder
from candlewick.evaluate.study import RESULTS, evaluate_models
from candlewick.evaluate.trading.backtest import Backtest, backtest
from candlewick.model.bundle import Bundle
from candlewick.report.evaluation import write_report
from candlewick.train.distributed.placement import is_launched
from candlewick.train.update import check_update
from candlewick.walk.candles import Candles
from candlewick.walk.checks import backtest_settings, check_windows, fair_start
from candlewick.walk.periods import Period, Periods, claimed
from candlewick.walk.settings import WalkSettings, period_length, period_starts
from candlewick.windows.covariates import reading
from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.prepare.inspection import is_prepared
from candlewick_data.settings import Settings, build_settings
from candlewick_data.split import iso
from candlewick_data.times.dates import parse_date

log = logging.getLogger(__name__)

RETRAINED, FROZEN = "retrained", "frozen"


@dataclass
class WalkForward:
    """The results of `walk_forward`. Both studies name the models "retrained" and "frozen"."""

    periods: pd.DataFrame  # the start, the bars known then, the outcome, steps and model of each update
    evaluation: Evaluation
    backtest: Backtest | None  # for a panel
    report: Path


def walk_forward(
    model: str | Path,
    data: str | Path | Sequence[str | Path],
    every: str,
    out: str | Path,
    settings: Settings | None = None,
    *,
    tokenizer: str | Path | None = None,
    replay: str | Path | None = None,
    index: str | Path | None = None,
) -> WalkForward:
    """Updates a model for each period on the candles known by then, and judges it beside the frozen model.

    `every` is a length such as "6mo". `settings` are those of `evaluate_models`, with those of `update` and
    `backtest` in sections of these names. The same call resumes, and several at once share the periods.
    """
    results = Walk.plan(model, data, every, out, settings or {}, tokenizer, replay, index).run(wait=True)
    assert results  # it has waited for any other job
    return results


@dataclass(frozen=True)
class Walk:
    """A walk-forward test that has passed its checks."""

    sources: list[str]
    out: Path
    periods: Periods
    evaluation: dict[str, Any]
    backtest: dict[str, Any] | None
    index: str | Path | None

    @classmethod
    def plan(
        cls,
        model: str | Path,
        data: str | Path | Sequence[str | Path],
        every: str,
        out: str | Path,
        settings: Settings,
        tokenizer: str | Path | None,
        replay: str | Path | None,
        index: str | Path | None,
    ) -> Self:
        """Reads the candles and makes the checks. It writes nothing."""
        sources = [str(data)] if isinstance(data, str | Path) else list(map(str, data))
        out = Path(out)
        length = period_length(every)
        parts = WalkSettings.of(settings)
        config = build_settings(EvaluateConfig, parts.evaluation)
        loading.check_baselines(config, [RETRAINED, FROZEN])
        if is_launched():
            raise CandlewickError("walk-forward starts its own ranks. Run it without torchrun or srun.")
        if any(map(is_prepared, sources)):
            raise CandlewickError(
                "Shards are cleaned, and cleaning looks ahead. Give the candle files instead."
            )
        check_folder(out, sources, create=False)
        start = Bundle.load(model, tokenizer)
        check_update(start, sources, parts.update)
        frozen = Kronos(FROZEN, start, config)

        candles = Candles.read(sources, reading(start.covariates, config.read))
        since = fair_start(frozen, config.since, candles, replay)
        last = min(candles.last_time, config.period[1] - 1)
        starts = period_starts(parse_date(since, "since"), last, length)
        if not starts:
            raise CandlewickError(
                f"The test would start on {since}, and its bars end at {iso(last)}. Give later bars, or "
                "start from a model that was trained on earlier ones."
            )
        source = {"model": model, "tokenizer": tokenizer, "replay": replay}
        periods = Periods(out / "periods", starts, candles, start, source, parts.update)
        periods.check()
        dated = {"since": since}
        parts = replace(parts, evaluation=parts.evaluation | dated, backtest=parts.backtest | dated)
        check_windows(sources, frozen, candles, parts.evaluation)
        trading = backtest_settings(sources, frozen, candles, parts, index)
        return cls(sources, out, periods, parts.evaluation, trading, index)

    def __str__(self) -> str:
        periods = self.periods
        left = sum(not periods.finished(time) for time in periods.starts)
        return (
            f"Periods: {len(periods.starts):,}, from {iso(periods.starts[0])}, of which {left:,} are left to "
            f"train. The last starts on {iso(periods.starts[-1])}, and knows "
            f"{periods.candles.before(periods.starts[-1]).count:,} bars. Then one evaluation of "
            f"{len(periods.candles.series):,} series, and {'one' if self.backtest else 'no'} backtest."
        )

    def run(self, wait: bool) -> WalkForward | None:
        """Trains and judges. Without `wait`, it returns None if another job is left to finish the walk."""
        log.info("%s", self)
        check_folder(self.out, self.sources)
        if (periods := self.periods.train(wait)) is None:
            return None
        with claimed(self.periods.folder / ".judging.lock", wait) as ours:
            return self._judge(periods) if ours else None

    def _judge(self, periods: list[Period]) -> WalkForward:
        start = self.periods.start
        folders = [self.out / period.model if period.model else None for period in periods]
        succession = Succession(start, dict(zip(self.periods.starts, folders, strict=True)))
        models: dict[str, loading.Spec] = {FROZEN: start, RETRAINED: succession}
        evaluation = evaluate_models(self.sources, models, self.out, self.evaluation)
        if idle := [f"{period.start} ({period.outcome})" for period in periods if not period.model]:
            evaluation.scope += (
                f" In {len(idle):,} of {len(periods):,} periods, {RETRAINED} is the {FROZEN} model: from "
                f"{some_of(idle)}."
            )
            save_json(evaluation, self.out / RESULTS)
        trading = None
        if self.backtest:
            trading = backtest(self.sources, models, self.out, self.backtest, self.index)
        table = pd.DataFrame(map(asdict, periods)).drop(columns="made_from")
        return WalkForward(table, evaluation, trading, write_report(self.out, evaluation, trading))
