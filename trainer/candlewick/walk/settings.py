"""The settings of a walk: those of `evaluate`, with sections for the updates and for the backtest."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from candlewick.evaluate.config import BacktestConfig, EvaluateConfig
from candlewick.train.config import TrainConfig
from candlewick_data.errors import CandlewickError
from candlewick_data.prepare import PrepareConfig
from candlewick_data.settings import Settings, check_keys, flatten
from candlewick_data.times.frequency import DAY

UNITS = {"d": "days", "w": "weeks", "mo": "months", "y": "years"}
MOST_PERIODS = 1000
SHARED = ("since", "until", "read", "cleaning", "seed", "device")  # with the backtest
SAME_COVARIATES = "Both models must read the same covariates. Add them with `candlewick finetune` first."
REFUSED = {
    "update.read": "All three parts read the same files. Set read.* alone.",
    "update.split.validation_from": "Each update holds out its own latest bars.",
    "update.covariates.past": SAME_COVARIATES,
    "update.covariates.known": SAME_COVARIATES,
    **{f"backtest.{key}": f"The backtest takes {key} from the evaluation." for key in SHARED[:3]},
}


@dataclass(frozen=True)
class WalkSettings:
    """What each of the three parts is given."""

    evaluation: dict[str, Any]
    update: dict[str, Any]
    backtest: dict[str, Any]
    wants_backtest: bool | None  # None leaves it to the data

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Divides the settings, and refuses keys that no part can take."""
        for key, _ in flatten(settings):
            for refused, why in REFUSED.items():
                if f"{key}.".startswith(f"{refused}."):
                    raise CandlewickError(f"{why} Leave out {key}.")
        evaluation = {"diagnostics": False, **settings}
        update = evaluation.pop("update", {})
        backtest = evaluation.pop("backtest", None)
        if not (isinstance(update, Mapping) and isinstance(backtest, Mapping | bool | None)):
            raise CandlewickError(
                "update and backtest are sections, as in update.max_time=10m and backtest.strategy.top=20. "
                "backtest may also be true or false."
            )
        trading = backtest if isinstance(backtest, Mapping) else {}
        check_keys(update, TrainConfig, PrepareConfig, prefix="update.")
        check_keys(trading, BacktestConfig, prefix="backtest.")
        try:
            check_keys(evaluation, EvaluateConfig)
        except CandlewickError as error:
            raise CandlewickError(
                f"{error} Settings for training start with `update.`, and those for trading with `backtest.`."
            ) from None
        shared = {key: evaluation[key] for key in SHARED if key in evaluation}
        training: dict[str, Any] = {key: shared[key] for key in ("cleaning", "seed") if key in shared}
        wanted = None if backtest is None else backtest is not False
        return cls(evaluation, {**training, **update}, {**shared, **trading}, wanted)


def period_length(every: str) -> pd.DateOffset:
    """Returns what a text such as 6mo stands for."""
    match = re.fullmatch(rf"([1-9]\d{{0,2}})({'|'.join(UNITS)})", str(every))
    if not match:
        raise CandlewickError(f"--every {every} is not a length of time. Write it like 10d, 2w, 6mo or 1y.")
    length: dict[str, Any] = {UNITS[match[2]]: int(match[1])}
    return pd.DateOffset(**length)


def period_starts(since: int, last: int, length: pd.DateOffset) -> list[int]:
    """Returns the midnights at which periods start, from the day of `since` up to the time `last`."""
    first = pd.Timestamp(since // DAY * DAY).as_unit("s")
    starts: list[int] = []
    # Counted from the first, or periods from 31 August would stay on the 28th after February.
    while (start := first + length * len(starts)) <= pd.Timestamp(last):
        starts.append(start.value)
        if len(starts) > MOST_PERIODS:
            raise CandlewickError(
                f"That makes over {MOST_PERIODS:,} periods. Give a longer --every, or a later `since`."
            )
    return starts
