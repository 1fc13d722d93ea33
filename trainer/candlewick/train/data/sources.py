"""From what `--data` names to a folder or URL of shards."""

import hashlib
import logging
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Self

import pandas as pd
import xxhash

from candlewick.model.bundle import Bundle
from candlewick.train.config import CovariatesConfig, TrainConfig
from candlewick.windows.covariates import reading
from candlewick_data.errors import CandlewickError
from candlewick_data.prepare import PrepareConfig, prepare
from candlewick_data.read.formats.files import file_system, find_sources
from candlewick_data.read.formats.platforms import qlib_files
from candlewick_data.settings import Settings, build_settings, check_keys
from candlewick_data.staging import holds_shards
from candlewick_data.storage import hash_of

log = logging.getLogger(__name__)

PREPARE_KEYS = {each.name for each in fields(PrepareConfig)} - {each.name for each in fields(TrainConfig)}


@dataclass(frozen=True)
class Sources:
    """The data of a run: finished shards, or candle files with the settings to prepare them."""

    paths: list[str]
    preparation: PrepareConfig | None  # None when the one path holds shards already
    given: Settings = field(default_factory=dict)  # those of its settings that decide the shards

    @classmethod
    def of(cls, data: str | Path | Sequence[str | Path], settings: Settings, raw_allowed: bool) -> Self:
        """Tells shards from candle files, and refuses settings that cannot apply to them."""
        check_keys(settings, TrainConfig, PrepareConfig)
        if isinstance(data, pd.DataFrame):
            raise CandlewickError(
                "Training reads files, so that it can resume. Save the DataFrame as Parquet."
            )
        paths = [str(data)] if isinstance(data, str | Path) else list(map(str, data))
        preparing = {key: settings[key] for key in sorted(settings.keys() & PREPARE_KEYS)}
        if raw_allowed and not holds_shards(paths):
            deciding = {key: value for key, value in preparing.items() if key != "workers"}
            return cls(paths, build_settings(PrepareConfig, preparing), deciding)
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
        """Adds the columns that the settings name, and those that the starting model reads."""
        if not (self.preparation and start):
            return self
        named = build_settings(CovariatesConfig, settings.get("covariates", {})).inputs
        read = reading([*named, *start.covariates], self.preparation.read)
        return replace(self, preparation=replace(self.preparation, read=read))

    def candles_hash(self) -> str | None:
        """Returns a hash of the candle files and the settings given for them. Shards have none."""
        if not self.preparation:
            return None
        digest = xxhash.xxh3_128(hash_of(self.given).encode())
        for source in find_sources(self.paths):
            for url in source.urls:
                digest.update(url.removeprefix(posixpath.dirname(source.root)).encode())
                system, path = file_system(url)
                for file in filter(system.exists, qlib_files(path) or [path]):
                    with system.open(file) as stream:
                        digest.update(hashlib.file_digest(stream, "sha256").digest())
        return digest.hexdigest()

    def prepared(self, folder: Path) -> str:
        """Returns the URL or absolute path of the shards. Candle files are prepared into `folder`."""
        if self.preparation:
            log.info("%s", prepare(self.paths, folder, self.preparation))
            return str(folder.resolve())
        return self.paths[0] if "://" in self.paths[0] else str(Path(self.paths[0]).resolve())
