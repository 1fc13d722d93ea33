"""The settings of `prepare`."""

from dataclasses import dataclass, field

from candlewick_data.clean import CleaningConfig
from candlewick_data.errors import CandlewickError
from candlewick_data.limits import Count, check_limits
from candlewick_data.mixture import MixtureConfig
from candlewick_data.read.config import ReadConfig
from candlewick_data.resample import ResampleConfig
from candlewick_data.settings import Settings, build_settings
from candlewick_data.split import SplitConfig
from candlewick_data.synthetic import SyntheticConfig


@dataclass
class PrepareConfig:
    """All the settings of `prepare`."""

    read: ReadConfig = field(default_factory=ReadConfig)
    cleaning: CleaningConfig = field(default_factory=CleaningConfig)
    resample: ResampleConfig = field(default_factory=ResampleConfig)
    synthetic: SyntheticConfig = field(default_factory=SyntheticConfig)
    split: SplitConfig = field(default_factory=SplitConfig)
    mixture: MixtureConfig = field(default_factory=MixtureConfig)
    # The mean number of rows that go into a shard. A bar takes 56 bytes.
    shard_rows: Count = 1_000_000
    # All cores that this process may use, if not given.
    workers: Count | None = None

    def __post_init__(self) -> None:
        check_limits(self)
        if self.resample.to and self.read.covariate_names:
            raise CandlewickError(
                "resample.to cannot carry covariates, as a level needs its last value, a flow its sum and an "
                "event its maximum. Build the coarser bars and their covariates first, and give those files."
            )

    @staticmethod
    def of(settings: Settings | PrepareConfig | None) -> PrepareConfig:
        """Returns the config that nested settings describe, or the one that is given."""
        if isinstance(settings, PrepareConfig):
            return settings
        return build_settings(PrepareConfig, settings) if settings else PrepareConfig()
