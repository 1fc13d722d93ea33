"""Settles which covariates a run reads, from its settings, its shards and any starting model."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from candlewick.model.covariates import Covariate
from candlewick.train.config import CovariatesConfig
from candlewick.windows.covariates import check_columns
from candlewick_data.covariates import check_category_count
from candlewick_data.errors import CandlewickError
from candlewick_data.settings import build_settings
from candlewick_data.shards import Shards


def settle_covariates(
    given: CovariatesConfig, shards: Shards, inherited: Sequence[Covariate]
) -> CovariatesConfig:
    """A starting model keeps its covariates and their categories, and may gain more of both."""
    held = shards.covariates
    past = sorted({*given.past, *(each.name for each in inherited if not each.known)})
    known = sorted({*given.known, *(each.name for each in inherited if each.known)})
    check_columns([*inherited, *(Covariate(name, False) for name in past + known if name not in held)], held)
    learnt = {each.name: each.categories for each in inherited}
    for name in sorted({*past, *known} - learnt.keys()):
        _check_observed(name, shards)
    categories = {
        name: sorted({*labels, *learnt.get(name, ())}) for name in past + known if (labels := held[name])
    }
    for name, labels in categories.items():
        check_category_count(name, len(labels))
    settled = asdict(given) | {"past": past, "known": known, "categories": categories}
    return build_settings(CovariatesConfig, settled)


def _check_observed(name: str, shards: Shards) -> None:
    spans = enumerate(shards.segments.validation_start.tolist())
    if all(np.isnan(shards.read_covariates(segment, 0, stop)[name]).all() for segment, stop in spans if stop):
        raise CandlewickError(
            f"The covariate '{name}' has no value before {shards.validation_from}, so it cannot be learnt. "
            "Leave it out, or prepare the data with a later split.validation_from and split.test_from."
        )
