"""Logged forecasts as judged models: the whole log as one track record, or its models side by side."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from candlewick.evaluate.baselines import BASELINES
from candlewick.evaluate.model import Model
from candlewick.forecast.logbook import PARTS, read_forecasts
from candlewick.windows.corpus import LeftOut
from candlewick.windows.prediction import Prediction
from candlewick.windows.scores import FEWEST_PATHS_TO_HALVE
from candlewick.windows.windows import Inputs
from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.storage import hash_of
from candlewick_data.times.frequency import DAY, step_of

WHOLE_LOG = "logged"  # the name of a track record of several models
PLACE = ["segment", "first", "horizon"]  # what makes two forecasts those of one window
FEW_PATHS = f"fewer than {FEWEST_PATHS_TO_HALVE} paths"
REPEATED = "a window that was logged before"
UNSHARED = "a window that another of the models did not forecast"


class Logged(Model):
    """Gives back what was logged for each window."""

    def __init__(self, name: str, folder: Path, entries: pd.DataFrame) -> None:
        """Takes rows of the log with their `window`. All get as many paths as the one with the fewest."""
        self.name = name
        self.folder = folder
        self.entries = entries.set_index("window")[["file", "row"]]
        self.paths = int(entries["path_count"].min())
        self.fingerprint = hash_of("logged", name, self.paths)

    def predict(self, inputs: Inputs) -> Prediction:
        wanted = self.entries.loc[list(inputs.ids)].reset_index()
        found: dict[str, list[np.ndarray]] = {name: [] for name in PARTS}
        order = []
        for file, rows in wanted.groupby("file"):
            order += rows.index.tolist()
            for name, part in read_forecasts(self.folder / str(file)).parts.items():
                found[name].append(part[rows["row"], ..., : None if name == "candles" else self.paths])
        return Prediction(**{name: np.concatenate(found[name])[np.argsort(order)] for name in PARTS})


def with_tracks(entries: pd.DataFrame, models: Sequence[str]) -> pd.DataFrame:
    """Returns the rows of the log to score, each with the name of the `track` that it counts towards."""
    logged = entries["model"].unique().tolist()
    tracks = {
        name: entries[(entries["model"] == name) | (entries["weights"] == name)] for name in models
    } or {logged[0] if len(logged) == 1 else WHOLE_LOG: entries}
    if missing := [name for name, rows in tracks.items() if rows.empty]:
        raise CandlewickError(f"The log has no model '{missing[0]}'. It has {some_of(logged)}.")
    named = [rows.assign(track=f"./{name}" if name in BASELINES else name) for name, rows in tracks.items()]
    return pd.concat(named, ignore_index=True)


def one_for_each_window(entries: pd.DataFrame, tracks: int, left_out: LeftOut) -> pd.DataFrame:
    """Returns each track's first forecast of the windows that all have. A later one may know more."""
    enough = entries["path_count"] >= FEWEST_PATHS_TO_HALVE
    # A trial with a few paths must not cut all the others down to as few.
    entries = without(
        entries, ~enough & enough.groupby(entries["track"]).transform("any"), FEW_PATHS, left_out
    )
    entries = without(entries, entries.duplicated(["track", *PLACE]), REPEATED, left_out)
    return without(entries, entries.groupby(PLACE)["track"].transform("size") < tracks, UNSHARED, left_out)


def without(entries: pd.DataFrame, unwanted: pd.Series[bool], reason: str, left_out: LeftOut) -> pd.DataFrame:
    """Returns the other rows, and counts the unwanted."""
    left_out.count(reason, int(unwanted.sum()))
    return entries[~unwanted]


def log_warnings(entries: pd.DataFrame) -> Iterator[str]:
    """Yields what keeps rows of the log, with their places, from being one live track record."""
    rivals = entries[entries.groupby(["track", *PLACE])["weights"].transform("nunique") > 1]
    if len(rivals):
        names = rivals.drop_duplicates("weights")
        labels = names["model" if names["model"].is_unique else "weights"].tolist()
        yield (
            "Where several models forecast one window, the first that was logged is scored. To compare them, "
            f"give --model for each: {some_of(labels)}."
        )
    # A day allows for any time zone.
    waits = np.array([step_of(frequency) + DAY for frequency in entries["frequency"]], "m8[ns]")
    if late := int((entries["logged_at"].dt.tz_localize(None) > entries["next_bar"] + waits).sum()):
        yield (
            f"{late:,} of {len(entries):,} forecasts were logged after their first bar had ended. They were "
            "not live, and the model may have trained on their outcomes."
        )
