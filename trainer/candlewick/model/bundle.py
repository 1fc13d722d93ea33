"""A bundle is a tokenizer, the predictor trained on its tokens, and what forecasting must know of them."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from candlewick.model.card import Provenance, model_card
from candlewick.model.config import MOVES, check_pair
from candlewick.model.covariates import Covariate
from candlewick.model.hub import RELEASED, RELEASED_LAST_TRAINING_DATE, hub_id, locate, released_name
from candlewick.model.official import (
    PROJECTION,
    WEIGHTS,
    load_model,
    read_json,
    read_notes,
    read_tensors,
    save_model,
    weights_hash,
    write_tensors,
)
from candlewick.model.predictor import Predictor
from candlewick.model.tokenizer import Tokenizer
from candlewick_data.errors import CandlewickError
from candlewick_data.folders import names_in, replacing
from candlewick_data.judge.rules import CleaningConfig

FORMAT_VERSION = 3
# A bundle lists those that it requires, so that no candlewick forecasts from it while ignoring one.
FEATURES = {"covariates", MOVES}
_REQUIRED_BY_EARLIER_VERSIONS = {1: [], 2: ["covariates"]}
MANIFEST, COVARIATES = "candlewick.json", "covariates.safetensors"
OFFICIAL_CONTEXT = 512


@dataclass
class Bundle:
    """A model as it is saved and shared. docs/architecture.md gives the format."""

    tokenizer: Tokenizer
    predictor: Predictor
    context: int
    last_training_date: str | None = None
    calibration: dict[str, Any] | None = None
    facts: dict[str, str] = field(default_factory=dict)  # how it was made, for the model card
    last_validation_date: str | None = None  # of the bars that chose its checkpoint
    recipe: dict[str, Any] = field(default_factory=dict)  # the training settings that fine-tuning keeps
    cleaning: CleaningConfig = field(default_factory=CleaningConfig)  # what its training bars were judged by
    zones: list[str] = field(default_factory=list)  # of its intraday bars, whose wall times its dates are
    provenance: Provenance = field(default_factory=Provenance)

    def __post_init__(self) -> None:
        check_pair(self.tokenizer.config, self.predictor.config)

    @property
    def covariates(self) -> tuple[Covariate, ...]:
        """The further columns that the predictor reads."""
        return self.predictor.covariates

    @property
    def inputs(self) -> str:
        """What the model reads of bars: "levels" or "moves"."""
        return self.predictor.config.inputs

    @classmethod
    def load(cls, model: str | Path, tokenizer: str | Path | None = None) -> Self:
        """Loads a bundle, a finished run, a Hub id, or an official predictor folder and its `tokenizer`."""
        folder = locate(model)
        if not (folder / MANIFEST).exists() and (folder / "model" / MANIFEST).exists():
            folder = folder / "model"  # a finished run
        nested = (folder / "predictor").is_dir() or (folder / MANIFEST).exists()
        predictor_folder = folder / "predictor" if nested else folder
        predictor = load_model(Predictor, predictor_folder)
        notes = read_notes(predictor_folder / WEIGHTS)
        # Only the released bytes prove the released dates. A tuned copy has the same name and shape.
        recognised = None if notes else released_name(predictor_folder / WEIGHTS)
        released = RELEASED.get(recognised or hub_id(model) or "")

        tokenizer = tokenizer or (folder / "tokenizer" if nested else released and released.tokenizer)
        if not tokenizer:
            raise CandlewickError(
                f"{model} holds a predictor alone. Name its tokenizer too, with --tokenizer or tokenizer=."
            )
        tokenizer_folder = locate(tokenizer)
        manifest = _read_manifest(folder)
        if "covariates" in manifest.get("requires", []):
            _load_covariates(predictor, manifest, folder)
        known = notes | manifest
        if recognised:
            known["last_training_date"] = RELEASED_LAST_TRAINING_DATE
        bundle = cls(
            load_model(Tokenizer, tokenizer_folder),
            predictor,
            known.get("context", released.context if released else OFFICIAL_CONTEXT),
            known.get("last_training_date"),
            known.get("calibration"),
            known.get("facts", {}),
            known.get("last_validation_date"),
            known.get("recipe", {}),
            CleaningConfig.recorded_in(manifest),
            known.get("zones", []),
            known.get("provenance", {}),
        )
        trained_on = {record["tokenizer_hash"] for record in (notes, manifest) if "tokenizer_hash" in record}
        if trained_on and trained_on != {weights_hash(bundle.tokenizer)}:
            raise CandlewickError(
                f"The predictor in {model} was trained on the tokens of another tokenizer than {tokenizer}. "
                "Use the pair that was exported together, or tune both with `candlewick finetune`."
            )
        if released and recognised and released_name(tokenizer_folder / WEIGHTS) != released.tokenizer:
            raise CandlewickError(
                f"{model} is {recognised}, which reads the tokens of {released.tokenizer}, and {tokenizer} "
                "is another tokenizer. Use that one, or tune both with `candlewick finetune`."
            )
        return bundle

    def save(self, folder: str | Path) -> Path:
        """Writes the bundle whole or not at all. It replaces an earlier bundle, but no other files."""
        folder = Path(folder)
        check_destination(folder)
        notes = {
            "context": self.context,
            "tokenizer_hash": weights_hash(self.tokenizer),
            "last_training_date": self.last_training_date,
            "last_validation_date": self.last_validation_date,
            "recipe": self.recipe,
        }
        manifest = {
            "format_version": FORMAT_VERSION,
            "requires": ["covariates"] * bool(self.covariates) + [MOVES] * (self.inputs == MOVES),
            **notes,
            "zones": self.zones,
            "facts": self.facts,
            "provenance": self.provenance,
            "calibration": self.calibration,
            "cleaning": asdict(self.cleaning),
        }
        with replacing(folder) as draft:
            save_model(self.tokenizer, draft / "tokenizer")
            save_model(self.predictor, draft / "predictor", notes)
            if self.predictor.projection is not None:
                manifest["covariates"] = list(map(asdict, self.covariates))
                write_tensors(draft / COVARIATES, {PROJECTION: self.predictor.projection.weight})
            (draft / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
            (draft / "README.md").write_text(self._card(), encoding="utf-8")
        return folder

    def _card(self) -> str:
        calibrated_until = (self.calibration or {}).get("last_bar", "").replace(" ", "T")
        last_seen = max(self.last_training_date or "", self.last_validation_date or "", calibrated_until)
        facts = {
            "Predictor": f"{sum(p.numel() for p in self.predictor.parameters()):,} parameters",
            "Tokenizer": f"{sum(p.numel() for p in self.tokenizer.parameters()):,} parameters",
            "Inputs": self.inputs,
            "Context": f"{self.context} bars",
            "Last training date": self.last_training_date or "unknown",
            "Last validation date": self.last_validation_date or "unknown",
            "Last bar seen": last_seen.removesuffix("T00:00:00") if self.last_training_date else "unknown",
            "Calibrated": "yes" if self.calibration else "no",
        }
        if self.covariates:
            facts["Covariates"] = ", ".join(map(str, self.covariates))
        if "command" in self.provenance:
            facts["Made by"] = f"candlewick {self.provenance['command']}"
        if "base_model" in self.provenance:
            facts["Base model"] = self.provenance["base_model"]
        return model_card(facts | self.facts, self.provenance, self.inputs, self.covariates)


def check_destination(folder: Path) -> None:
    """Refuses a folder that holds anything but an earlier bundle."""
    if folder.is_file():
        raise CandlewickError(f"{folder} is a file, and a bundle is a folder. Choose a new folder.")
    present = names_in(folder)
    own = {MANIFEST, COVARIATES, "README.md", "tokenizer", "predictor"}
    foreign = present - own if MANIFEST in present else present
    if foreign:
        raise CandlewickError(f"{folder} holds other files, such as {min(foreign)}. Choose a new folder.")


def _read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).exists():
        return {}
    manifest = read_json(folder / MANIFEST)
    version = manifest.get("format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise CandlewickError(
            f"{folder} is a bundle of format {version}, and this candlewick reads formats up to "
            f"{FORMAT_VERSION}. Upgrade candlewick."
        )
    if version in _REQUIRED_BY_EARLIER_VERSIONS:
        manifest["requires"] = _REQUIRED_BY_EARLIER_VERSIONS[version]
    if "requires" not in manifest:
        raise CandlewickError(f"{folder / MANIFEST} is damaged. Download or export it again.")
    if unknown := sorted(set(manifest["requires"]) - FEATURES):
        raise CandlewickError(
            f"{folder} requires {', '.join(unknown)}, which this candlewick lacks. Upgrade it."
        )
    return manifest


def _load_covariates(predictor: Predictor, manifest: dict[str, Any], folder: Path) -> None:
    stored = read_tensors(folder / COVARIATES)
    try:
        listed = manifest["covariates"]
        predictor.set_covariates([Covariate(c["name"], c["known"], tuple(c["categories"])) for c in listed])
        predictor.load_state_dict(predictor.state_dict() | {PROJECTION: stored[PROJECTION]})
    except (KeyError, TypeError, RuntimeError) as error:
        raise CandlewickError(
            f"{folder / COVARIATES} does not fit the covariates in {MANIFEST}. Download or export it again."
        ) from error
