"""A Kronos bundle as a judged model."""

from dataclasses import asdict

from candlewick.evaluate.config import BacktestConfig, StudyConfig, moment_after
from candlewick.evaluate.model import Model
from candlewick.forecast.decoding.sampling import Sampling
from candlewick.forecast.forecaster import Forecaster
from candlewick.model.bundle import Bundle
from candlewick.model.config import LEVELS
from candlewick.model.official import weights_hash
from candlewick.windows.prediction import Prediction
from candlewick.windows.windows import Inputs
from candlewick_data.storage import hash_of

PAPERS_SIGNALS = Sampling(temperature=0.6, top_p=0.9)


class Kronos(Model):
    """Gives the forecasts that a user of the bundle would get."""

    def __init__(self, name: str, bundle: Bundle, config: StudyConfig) -> None:
        self.name = name
        self.bundle = bundle
        self.forecaster = Forecaster(bundle, config.device)
        self.covariates = bundle.covariates
        self.cleaning = bundle.cleaning
        self.options = config.kronos
        self.paths = config.kronos.paths or config.paths
        self.seed = config.seed
        self.dense = isinstance(config, BacktestConfig)  # it has an origin at every bar
        self.joint = config.samples_jointly
        # With moves, the likeliest tokens lean one way or the other, whatever the market does.
        self.sampling = self.options.sampling(
            PAPERS_SIGNALS if self.dense and bundle.inputs == LEVELS else Sampling()
        )

        # Applied or not, a calibration tells of bars that were used.
        calibration = bundle.calibration or {}
        dates = [bundle.last_training_date, bundle.last_validation_date, calibration.get("last_bar")]
        self.fitted_until = max(filter(None, dates), key=moment_after, default=None)
        self.zones = (*bundle.zones, *calibration.get("zones", ()))
        self.has_unknown_past = not bundle.last_training_date
        self.fingerprint = hash_of(
            [weights_hash(bundle.tokenizer), weights_hash(bundle.predictor)],
            [asdict(bundle.tokenizer.config), asdict(bundle.predictor.config), bundle.context],
            [
                asdict(self.sampling),
                self.paths,
                self.seed,
                self.dense,
                self.joint,
                str(self.forecaster.dtype),
            ],
            calibration if self.options.calibrated else {},
            list(map(asdict, self.covariates)),
        )

    def bars_read(self, available: int, horizon: int) -> int:
        return self.forecaster.bars_read(available, horizon)

    def predict(self, inputs: Inputs) -> Prediction:
        paths = self.forecaster.sample(
            inputs.contexts,
            inputs.futures,
            self.paths,
            self.seed,
            self.sampling,
            calibrated=self.options.calibrated,
            dense=self.dense,
            joint=self.joint,
        )
        return Prediction.of_candles(paths, inputs)
