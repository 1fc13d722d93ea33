"""A Kronos bundle as a judged model. Its forecasts are those that `Forecaster.forecast` gives."""

from dataclasses import asdict

from candlewick.evaluate.config import StudyConfig, moment_after
from candlewick.evaluate.model import Inputs, Model, Prediction, code_hash
from candlewick.forecast.correction import FEWEST_PATHS
from candlewick.forecast.forecaster import Forecaster
from candlewick.forecast.history import CLOSE, PRICES
from candlewick.forecast.sampler import context_length
from candlewick.model.bundle import Bundle
from candlewick.model.official import weights_hash
from candlewick_data.storage import hash_of


class Kronos(Model):
    def __init__(self, name: str, bundle: Bundle, config: StudyConfig) -> None:
        self.name, self.bundle, self.seed = name, bundle, config.seed
        self.cleaning = bundle.cleaning
        self.forecaster, self.covariates = Forecaster(bundle, config.device), bundle.covariates
        self.sampling, self.paths = config.kronos.sampling, config.kronos.paths or config.paths
        calibration = bundle.calibration if config.kronos.calibrated and not self.sampling.greedy else None
        self.correction = self.forecaster.correction if calibration else None

        # Applied or not, a calibration tells of bars that were used.
        dates = [
            bundle.last_training_date,
            bundle.last_validation_date,
            (bundle.calibration or {}).get("last_bar"),
        ]
        self.fitted_until = max(filter(None, dates), key=moment_after, default=None)
        self.has_unknown_past = not bundle.last_training_date
        self.fingerprint = hash_of(
            [weights_hash(bundle.tokenizer), weights_hash(bundle.predictor)],
            [asdict(bundle.tokenizer.config), asdict(bundle.predictor.config), bundle.context, calibration],
            [asdict(self.sampling), self.paths, self.seed, str(self.forecaster.dtype)],
            list(map(asdict, self.covariates)),
            code_hash("model/*.py", "forecast/*.py", "evaluate/kronos.py"),
        )

    def predict(self, inputs: Inputs) -> Prediction:
        length = context_length(self.bundle.context, inputs.horizon)
        contexts = [context.last(length) for context in inputs.contexts]
        count = max(self.paths, FEWEST_PATHS) if self.correction else self.paths
        sampled = self.forecaster.sampler(self.sampling).sample(contexts, inputs.futures, count, self.seed)
        if self.correction:
            for paths, context in zip(sampled, contexts, strict=True):
                self.correction.apply(paths, context, self.seed)
        prices = sampled[:, : self.paths, :, PRICES]
        closes = prices[..., CLOSE].swapaxes(1, 2)
        return Prediction(paths=inputs.returns(closes), candles=inputs.returns(prices.mean(axis=1)))
