"""Settles which covariates a run reads, from its settings, its shards and any starting model."""

from collections.abc import Sequence
from dataclasses import asdict

from candlewick.forecast.covariates import check_columns
from candlewick.model.covariates import Covariate
from candlewick.train.config import CovariatesConfig
from candlewick_data.covariates import Held, check_category_count
from candlewick_data.settings import build_settings


def settle_covariates(
    given: CovariatesConfig, held: Held, inherited: Sequence[Covariate]
) -> CovariatesConfig:
    """A starting model keeps its covariates and their categories, and may gain more of both."""
    past = sorted({*given.past, *(each.name for each in inherited if not each.known)})
    known = sorted({*given.known, *(each.name for each in inherited if each.known)})
    check_columns([*inherited, *(Covariate(name, False) for name in past + known if name not in held)], held)
    learnt = {each.name: each.categories for each in inherited}
    categories = {
        name: sorted({*labels, *learnt.get(name, ())}) for name in past + known if (labels := held[name])
    }
    for name, labels in categories.items():
        check_category_count(name, len(labels))
    settled = asdict(given) | {"past": past, "known": known, "categories": categories}
    return build_settings(CovariatesConfig, settled)
