"""What every judged model has in common."""

from abc import ABC, abstractmethod

from candlewick.model.covariates import Covariate
from candlewick.windows.prediction import Prediction
from candlewick.windows.windows import Inputs
from candlewick_data.judge.rules import CleaningConfig


class Model(ABC):
    """A forecaster in a study: a Kronos bundle, a baseline, a peer, a function or a table."""

    name: str
    # Covers the weights and settings that decide its forecasts. Without one, saved forecasts are not reused.
    fingerprint: str | None = None
    # The last bar that it was trained or calibrated on, if that is known.
    fitted_until: str | None = None
    zones: tuple[str, ...] = ()  # those that `fitted_until` may be a wall time in
    pretrained = True
    has_unknown_past = False  # it may have seen later bars than `fitted_until`
    covariates: tuple[Covariate, ...] = ()
    cleaning: CleaningConfig | None = None  # the rules that it was trained with, if it records them

    def bars_read(self, available: int, horizon: int) -> int:
        """Returns how many of the latest bars of a history it uses."""
        return available

    @abstractmethod
    def predict(self, inputs: Inputs) -> Prediction:
        """Forecasts a batch of windows."""
