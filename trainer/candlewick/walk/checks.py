"""What must hold before any period is trained: a fair start, windows to score and stocks to trade."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from candlewick.evaluate import loading
from candlewick.evaluate.config import BacktestConfig, EvaluateConfig, StrategyConfig, moment_after
from candlewick.evaluate.model import Model
from candlewick.evaluate.selection import select_windows
from candlewick.evaluate.trading.backtest import check_backtest
from candlewick.walk.candles import Candles
from candlewick.walk.settings import WalkSettings
from candlewick.windows.files import read_corpus
from candlewick.windows.scores import FEWEST_ASSETS
from candlewick_data.errors import CandlewickError
from candlewick_data.settings import build_settings
from candlewick_data.split import iso
from candlewick_data.staging import open_shards
from candlewick_data.times.dates import parse_date
from candlewick_data.times.frequency import DAY

log = logging.getLogger(__name__)

STOCKS_FOR_EACH_HELD = 5  # at least, unless strategy.top is set


def fair_start(model: Model, since: str | None, candles: Candles, replay: str | Path | None) -> str:
    """Returns `since`, or else the day after the model's last bar. Refuses one that has been seen."""
    if model.fitted_until:
        zones = {each.zone for each in candles.series if each.zone}
        unseen = loading.seen_before(model.fitted_until, model.zones, zones)
        next_day = iso(-(-unseen // DAY) * DAY)
        if since and parse_date(since, "since") < unseen:
            raise CandlewickError(
                f"The model was fitted on bars up to {model.fitted_until}, so it has seen the test from "
                f"{since}, and so would every update of it. Set since={next_day} or later, or start from a "
                "model that was trained on earlier bars."
            )
    if not since:
        if model.has_unknown_past or not model.fitted_until:
            raise CandlewickError("The model's training dates are unknown. Set `since` to a day after them.")
        since = next_day
    if replay:
        replayed_until = open_shards(replay, verify=False).last_training_bar
        if moment_after(replayed_until) > parse_date(since, "since"):
            raise CandlewickError(
                f"{replay} trains on bars up to {replayed_until}, so it was cleaned with knowledge of the "
                f"test from {since}. Replay older shards, or add their candles to --data."
            )
    return since


def check_windows(sources: Sequence[str], model: Model, candles: Candles, settings: dict[str, Any]) -> None:
    """Refuses an evaluation that would find nothing to score."""
    rules = loading.study_rules([model], settings)
    corpus = read_corpus(sources, candles.config, rules, loading.training_rules([model]))
    select_windows(corpus, build_settings(EvaluateConfig, settings))


def backtest_settings(
    sources: Sequence[str], model: Model, candles: Candles, settings: WalkSettings, index: str | Path | None
) -> dict[str, Any] | None:
    """Returns the checked settings of the backtest, or None if there is to be none."""
    wanted = True if index and settings.wants_backtest is None else settings.wants_backtest
    stocks = len(candles.series)
    is_panel = stocks >= FEWEST_ASSETS and len({each.step for each in candles.series}) == 1
    if not (is_panel if wanted is None else wanted):
        return None
    top = max(min(StrategyConfig.top, stocks // STOCKS_FOR_EACH_HELD), 1)
    chosen: Any = OmegaConf.to_container(OmegaConf.merge({"strategy": {"top": top}}, settings.backtest))
    config = build_settings(BacktestConfig, chosen)
    config.cleaning = loading.study_rules([model], chosen)
    try:
        check_backtest(sources, [model], config, index)
    except CandlewickError as error:
        if wanted:
            raise
        log.warning("There will be no backtest. %s", error)
        return None
    return dict(chosen)
