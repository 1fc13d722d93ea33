"""General time-series models: the Chronos family and TimesFM 2.5. They read the closes alone."""

import inspect
import math
from collections.abc import Iterator
from functools import cached_property, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

from candlewick.devices import choose_device
from candlewick.evaluate.config import StudyConfig
from candlewick.evaluate.model import Model
from candlewick.forecast.decoding.sampler import LEAST_FILL
from candlewick.model.official import read_json
from candlewick.windows.history import CLOSE, History
from candlewick.windows.prediction import Prediction
from candlewick.windows.quantiles import DECILES
from candlewick.windows.windows import Inputs
from candlewick_data.bars import Floats
from candlewick_data.errors import CandlewickError
from candlewick_data.storage import hash_file, hash_of

BATCH = 32
TIMESFM_BARS = 16_384  # its context and its horizon together
TIMESFM_OUTPUT = 128  # it forecasts this many bars at a time


class Peer(Model):
    """A model of another package. Its weights are loaded only if some forecast is not saved yet."""

    package: str

    def __init__(self, name: str, folder: Path, config: StudyConfig) -> None:
        self.name = name
        self.folder = folder
        self.config = config
        self.device = choose_device(config.device)
        try:
            version = metadata.version(self.package)
        except metadata.PackageNotFoundError as error:
            raise CandlewickError(
                f'{name} needs {self.package}. In the checkout, run `pip install ".[peers]"`.'
            ) from error
        files = sorted([folder / "config.json", *folder.glob("*.safetensors")])
        if len(files) == 1:
            raise CandlewickError(f"{folder} has no model.safetensors. Download the model again.")
        self.fingerprint = hash_of(list(map(hash_file, files)), version, config.paths, config.seed)


class Chronos(Peer):
    """Chronos T5, Chronos-Bolt or a later Chronos."""

    package = "chronos-forecasting"

    @cached_property
    def pipeline(self) -> Any:
        """The loaded model."""
        from chronos import BaseChronosPipeline

        return BaseChronosPipeline.from_pretrained(str(self.folder), device_map=str(self.device))

    def bars_read(self, available: int, horizon: int) -> int:
        settings = read_json(self.folder / "config.json")["chronos_config"]
        return min(available, int(settings["context_length"]))

    def predict(self, inputs: Inputs) -> Prediction:
        closes = [torch.tensor(context.bars[:, CLOSE], dtype=torch.float32) for context in inputs.contexts]
        if self.pipeline.forecast_type.value == "samples":  # the T5 models
            with torch.random.fork_rng():
                torch.manual_seed(self.config.seed)
                paths = [self.pipeline.predict(each, inputs.horizon, self.config.paths) for each in closes]
            return Prediction.of_paths(torch.cat(paths).numpy(), inputs)
        # Where a pipeline has this, windows of a batch inform each other, and later ones hold the future.
        learns_across = "cross_learning" in inspect.signature(self.pipeline.predict).parameters
        predict = partial(
            self.pipeline.predict_quantiles, **{"cross_learning": False} if learns_across else {}
        )
        deciles = np.empty((len(closes), inputs.horizon, len(DECILES)))
        for batch in _by_length(inputs):
            found, _ = predict([closes[index] for index in batch], inputs.horizon, DECILES.tolist())
            deciles[batch] = [window.reshape(inputs.horizon, len(DECILES)).numpy() for window in found]
        return Prediction.of_deciles(deciles, inputs)


class TimesFM(Peer):
    """TimesFM 2.5."""

    package = "timesfm"

    @cached_property
    def network(self) -> Any:
        """The loaded model."""
        from timesfm import TimesFM_2p5_200M_torch

        network = TimesFM_2p5_200M_torch(torch_compile=False)
        # It would take the first GPU, and multiply its batch by the number of GPUs.
        network.model.device, network.model.device_count = self.device, 1
        network.load_checkpoint(str(self.folder))
        return network

    def bars_read(self, available: int, horizon: int) -> int:
        return min(available, TIMESFM_BARS - math.ceil(horizon / TIMESFM_OUTPUT) * TIMESFM_OUTPUT)

    def predict(self, inputs: Inputs) -> Prediction:
        deciles = np.empty((len(inputs.contexts), inputs.horizon, len(DECILES)), np.float32)
        for batch in _by_length(inputs):
            deciles[batch] = self._deciles([inputs.contexts[index] for index in batch], inputs.horizon)
        return Prediction(deciles=deciles)

    def _deciles(self, contexts: list[History], horizon: int) -> Floats:
        from timesfm import ForecastConfig

        length = self.bars_read(max(map(len, contexts)), horizon)
        # The settings of its model card, but for `normalize_inputs`, whose statistics count the padding.
        settings = ForecastConfig(
            max_context=length,
            max_horizon=horizon,
            per_core_batch_size=len(contexts),
            use_continuous_quantile_head=True,
            fix_quantile_crossing=True,
        )
        self.network.compile(settings)
        closes = [context.bars[-length:, CLOSE] for context in contexts]
        _, outputs = self.network.forecast(horizon, [100 * each / each[-1] for each in closes])
        return np.asarray(np.sort(outputs[..., 1:]) / 100 - 1)  # the first output is the mean


def _by_length(inputs: Inputs) -> Iterator[list[int]]:
    """Yields batches of windows. A day's history that was padded to a minute's would cost as much."""
    left = sorted(range(len(inputs.contexts)), key=lambda index: -len(inputs.contexts[index]))
    while left:
        longest = len(inputs.contexts[left[0]])
        batch = [index for index in left[:BATCH] if len(inputs.contexts[index]) >= LEAST_FILL * longest]
        left = left[len(batch) :]
        yield batch


def peer_kind(config: dict[str, Any]) -> type[Peer] | None:
    """Returns the class of the peer that a config.json describes, if it describes one."""
    if "chronos_config" in config:
        return Chronos
    return TimesFM if config.get("model_type") == "timesfm" else None
