"""From what `--data` names to a folder or URL of shards."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self

from candlewick.forecast.covariates import reading
from candlewick.model.bundle import Bundle
from candlewick.train.config import CovariatesConfig, TrainConfig
from candlewick_data.errors import CandlewickError
from candlewick_data.prepare import PrepareConfig, prepare
from candlewick_data.settings import Settings, build_settings, check_keys
from candlewick_data.shards import Shards
from candlewick_data.staging import holds_shards

log = logging.getLogger(__name__)

PREPARE_KEYS = {field.name for field in fields(PrepareConfig)} - {field.name for field in fields(TrainConfig)}


@dataclass(frozen=True)
class Sources:
    paths: list[str]
    preparation: PrepareConfig | None  # None when the one path holds shards already

    @classmethod
    def of(cls, data: str | Path | Sequence[str | Path], settings: Settings, raw_allowed: bool) -> Self:
        check_keys(settings, TrainConfig, PrepareConfig)
        paths = [str(data)] if isinstance(data, str | Path) else list(map(str, data))
        preparing = {key: settings[key] for key in sorted(settings.keys() & PREPARE_KEYS)}
        if raw_allowed and not holds_shards(paths):
            return cls(paths, build_settings(PrepareConfig, preparing))
        if Path(paths[0]).is_file():
            raise CandlewickError(
                f"{paths[0]} is a file, and pretraining reads shards. Make them with "
                f"`candlewick prepare {paths[0]} --out SHARDS`."
            )
        if preparing:
            raise CandlewickError(
                f"Shards are fixed once written. Give '{min(preparing)}' to `candlewick prepare`."
            )
        return cls(paths, None)

    def with_covariates(self, settings: Settings, start: Bundle | None) -> Self:
        """Raw files keep the columns that the settings name, and those that the starting model reads."""
        if not (self.preparation and start):
            return self
        named = build_settings(CovariatesConfig, settings.get("covariates", {})).inputs
        read = reading([*named, *start.covariates], self.preparation.read)
        return replace(self, preparation=replace(self.preparation, read=read))

    def prepared_as(self, fingerprint: str) -> bool:
        """Whether the raw files still give those shards. This writes only to a temporary folder."""
        with tempfile.TemporaryDirectory() as scratch:
            return Shards(prepare(self.paths, scratch, self.preparation).folder).fingerprint == fingerprint

    def prepared(self, folder: Path) -> str:
        """The URL or absolute path of the shards. Raw files are prepared into `folder`."""
        if self.preparation:
            log.info("%s", prepare(self.paths, folder, self.preparation))
            return str(folder.resolve())
        return self.paths[0] if "://" in self.paths[0] else str(Path(self.paths[0]).resolve())
