"""How long a run should take, and how its stages share a time budget."""

from typing import NamedTuple

from candlewick.train.config import StageName, TrainConfig, seconds_in

TRAINING_SHARE = 0.9  # of max_time. The rest is for starting up, and for scoring the finished model.
MOST_TOKENIZER_SHARE = 0.3  # of that


class Pace(NamedTuple):
    """The seconds that a step takes in each stage that trains."""

    seconds: dict[StageName, float]
    timed: bool  # or else estimated from the arithmetic

    def stage_seconds(self, config: TrainConfig, stage: StageName) -> float:
        """Returns how long all of a stage's steps would take."""
        return self.seconds.get(stage, 0) * config.stage(stage).steps

    def affordable_steps(self, config: TrainConfig, stage: StageName) -> float:
        """Returns the steps that the budget has room for. The predictor's depend on the tokenizer's."""
        spent = min(self.stage_seconds(config, "tokenizer"), allowance(config, "tokenizer"))
        return max(allowance(config, stage, spent) / self.seconds[stage], 1)


def allowance(config: TrainConfig, stage: StageName, tokenizer_seconds: float = 0) -> float:
    """Returns the seconds that a stage may take. The predictor gets all that the tokenizer left."""
    training = TRAINING_SHARE * seconds_in(config.max_time)
    return MOST_TOKENIZER_SHARE * training if stage == "tokenizer" else training - tokenizer_seconds


def in_words(seconds: float) -> str:
    """Returns a rough length of time, such as "3.5 hours"."""
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{float(f'{seconds / length:.2g}'):g} {unit}"
    return f"{max(seconds, 2):.0f} seconds"
