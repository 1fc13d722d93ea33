"""Finds a model's covariates in data."""

from collections.abc import Sequence

import pandas as pd

from candlewick.model.covariates import Covariate
from candlewick_data.covariates import Held
from candlewick_data.errors import CandlewickError
from candlewick_data.read.config import ReadConfig


def reading(covariates: Sequence[Covariate], config: ReadConfig | None = None) -> ReadConfig:
    """Returns settings that keep the columns of these covariates."""
    categorical = [each.name for each in covariates if each.categories]
    return (config or ReadConfig()).keeping([each.name for each in covariates], categorical)


def held_by(candles: pd.DataFrame) -> Held:
    """Returns the columns, and any labels, of a table from `read_candles`."""
    return {
        str(name): list(column.cat.categories) if column.dtype == "category" else None
        for name, column in candles.items()
    }


def check_columns(covariates: Sequence[Covariate], held: Held) -> None:
    """Refuses data that lacks a covariate, or holds it as another kind."""
    for covariate in covariates:
        name = covariate.name
        key = "categorical" if covariate.categories else "covariates"
        if name not in held:
            raise CandlewickError(
                f"The shards lack the covariate '{name}'. They hold {', '.join(held) or 'none'}. Correct "
                f"the name, or prepare them with read.{key}=[{name}]."
            )
        if bool(covariate.categories) != (held[name] is not None):
            kinds = ("labels", "numbers") if covariate.categories else ("numbers", "labels")
            raise CandlewickError(
                f"The model reads the covariate '{name}' as {kinds[0]}, but the data holds it as {kinds[1]}. "
                f"Name it in read.{key} alone."
            )


def check_data(covariates: Sequence[Covariate], held: Held) -> None:
    """Also refuses a label that the model has never seen, which may be a misspelt event."""
    check_columns(covariates, held)
    for covariate in covariates:
        if unseen := sorted(set(held[covariate.name] or ()) - set(covariate.categories)):
            raise CandlewickError(
                f"The model has never seen the category '{unseen[0]}' of '{covariate.name}'. It knows "
                f"{', '.join(covariate.categories[:20])}. Correct the label, leave those cells empty, or "
                "fine-tune on data that has it."
            )


def needed_in_context(covariates: Sequence[Covariate]) -> list[str]:
    """Returns the covariates that need a past. Future numbers are standardised on it, and labels are not."""
    return [each.name for each in covariates if not (each.known and each.categories)]
