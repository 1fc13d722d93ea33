"""Models in the official format: a folder with `config.json` and `model.safetensors`."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor
from torch.overrides import TorchFunctionMode

from candlewick.model.config import FINE_HEADS, LEVELS, Architecture, PredictorConfig, TokenizerConfig
from candlewick.model.layers import rotary_frequencies
from candlewick.model.predictor import Predictor
from candlewick.model.tokenizer import Tokenizer
from candlewick_data.errors import CandlewickError, some_of
from candlewick_data.settings import build_settings

CONFIG, WEIGHTS = "config.json", "model.safetensors"
NESTED = "candlewick_only"  # the key of an architecture that the official classes must refuse
PROJECTION = "projection.weight"  # of covariates, for which the official classes have no place

# Our names and the official ones. Alternatives in braces are stacked into one matrix.
_RENAMES = {
    r"\.attention\.qkv\.": ".self_attn.{q,k,v}_proj.",
    r"\.attention\.out\.": ".self_attn.out_proj.",
    r"\.gate_up\.": ".{w1,w3}.",
    r"\.down\.": ".w2.",
    r"^to_latent\.": "quant_embed.",
    r"^from_coarse\.": "post_quant_embed_pre.",
    r"^from_code\.": "post_quant_embed.",
    r"^coarse_embedding\.": "embedding.emb_s1.",
    r"^fine_embedding\.": "embedding.emb_s2.",
    r"^fusion\.": "embedding.fusion_proj.",
    r"^calendar\.(\w+)\.": r"time_emb.\1_embed.",
    r"^trunk\.": "transformer.",
    r"^coarse_logits\.": "head.proj_s1.",
    r"^fine_head\.query\.": "dep_layer.cross_attn.q_proj.",
    r"^fine_head\.kv\.": "dep_layer.cross_attn.{k,v}_proj.",
    r"^fine_head\.out\.": "dep_layer.cross_attn.out_proj.",
    r"^fine_head\.norm\.": "dep_layer.norm.",
    r"^fine_head\.logits\.": "head.proj_s2.",
}


def save_model(model: Tokenizer | Predictor, folder: Path, notes: Mapping[str, Any] | None = None) -> None:
    """Writes the folder. `notes` travel inside the weights file, where the official loader ignores them."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CONFIG).write_text(json.dumps(config_file(model.config), indent=2, sort_keys=True) + "\n")
    tensors = _weights(model) | _constants(model)
    tensors.pop(PROJECTION, None)
    write_tensors(folder / WEIGHTS, tensors, notes)


def config_file(config: Architecture) -> dict[str, Any]:
    """Returns `config.json`, in a form that the official classes accept only if they can use the model."""
    fields = asdict(config)
    inputs = fields.pop("inputs")
    # They pass over unknown keys and tensors. Only an argument that is missing stops them.
    return fields if inputs == LEVELS else {"inputs": inputs, NESTED: fields}


def load_model[Model: (Tokenizer, Predictor)](kind: type[Model], folder: Path) -> Model:
    """Reads the folder strictly: every tensor must be there, in the shape that the config gives it."""
    model = _empty_model(kind, folder)
    stored = read_tensors(folder / WEIGHTS)
    expected, constants = _weights(model), _constants(model)
    problems = {
        "Missing": expected.keys() - stored.keys(),
        "Unexpected": stored.keys() - expected.keys() - constants.keys(),
        "Wrong shape": {
            name for name in expected.keys() & stored if expected[name].shape != stored[name].shape
        },
    }
    if any(problems.values()):
        found = " ".join(
            f"{problem}: {some_of(sorted(names))}." for problem, names in problems.items() if names
        )
        raise CandlewickError(f"{folder / WEIGHTS} does not fit the {CONFIG} beside it. {found}")
    weights = {
        name: torch.cat([stored[part] for part in _official_names(name, model)]).float()
        for name in model.state_dict()
    }
    model.load_state_dict(weights, assign=True)
    return model.eval()


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Mapping[str, Any] | None = None) -> None:
    """Writes a safetensors file that holds a hash of its own tensors."""
    copies = {name: tensor.detach().cpu().clone() for name, tensor in tensors.items()}
    path.write_bytes(save(copies, {"candlewick": json.dumps({**(notes or {}), "hash": _hash_of(copies)})}))


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Reads a safetensors file, and refuses one that is damaged."""
    remedy = "Download or export it again."
    try:
        tensors = load_file(path)
    except (SafetensorError, FileNotFoundError) as error:
        raise CandlewickError(f"{path} is damaged ({error}). {remedy}") from error
    recorded = read_notes(path).get("hash")
    if recorded and recorded != _hash_of(tensors):
        raise CandlewickError(f"{path} is damaged: its weights do not have their recorded hash. {remedy}")
    # Without a hash, the holes of an unfinished download still show. A projection does start at zero.
    learnt = [name for name in tensors if name.endswith(".weight") and name != PROJECTION]
    if not recorded and (blank := [name for name in learnt if not tensors[name].any()]):
        raise CandlewickError(f"{path} is damaged: there are only zeros in {some_of(blank)}. {remedy}")
    return tensors


def read_notes(path: Path) -> dict[str, Any]:
    """Returns what candlewick noted in a safetensors file. An official file has no notes."""
    with safe_open(path, "pt") as file:
        return dict(json.loads((file.metadata() or {}).get("candlewick", "{}")))


def read_json(path: Path) -> dict[str, Any]:
    """Reads a JSON object, and refuses one that is damaged."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise CandlewickError(f"{path} is damaged ({error}). Download or export it again.") from error


def weights_hash(model: Tokenizer | Predictor) -> str:
    """Returns a hash of a model's weights that does not depend on any file."""
    digest = hashlib.sha256()
    for _, tensor in sorted(_weights(model).items()):
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()


def _hash_of(tensors: Mapping[str, Tensor]) -> str:
    digest = xxhash.xxh3_128()
    for _, tensor in sorted(tensors.items()):
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _empty_model[Model: (Tokenizer, Predictor)](kind: type[Model], folder: Path) -> Model:
    for name in (CONFIG, WEIGHTS):
        if not (folder / name).is_file():
            raise CandlewickError(
                f"{folder / name} is missing. Give a folder that `candlewick export` wrote, "
                f"or an official checkpoint folder with {CONFIG} and {WEIGHTS}."
            )
    schema: Any = TokenizerConfig if kind is Tokenizer else PredictorConfig
    try:
        fields = read_json(folder / CONFIG)
        config = build_settings(schema, fields.pop(NESTED, {}), fields)
    except CandlewickError as error:
        raise CandlewickError(f"{folder} does not hold a {kind.__name__.lower()}. {error}") from error
    with _SkipRandomStart():
        return kind(config)


class _SkipRandomStart(TorchFunctionMode):
    """Leaves weights unset. The meta device would too, but its first use costs a second of imports."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ in ("normal_", "uniform_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def _official_names(name: str, model: Tokenizer | Predictor) -> list[str]:
    for ours, theirs in _RENAMES.items():
        name = re.sub(ours, theirs, name)
    if isinstance(model, Predictor) and not model.config.learn_te:
        name = name.replace("_embed.weight", "_embed.emb.weight")
    if stacked := re.fullmatch(r"(.*)\{(.*)\}(.*)", name):
        return [stacked[1] + part + stacked[3] for part in stacked[2].split(",")]
    return [name]


def _weights(model: Tokenizer | Predictor) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {}
    for name, tensor in model.state_dict().items():
        parts = _official_names(name, model)
        weights.update(zip(parts, tensor.chunk(len(parts)), strict=True))
    return weights


def _constants(model: Tokenizer | Predictor) -> dict[str, Tensor]:
    """Buffers that the official classes expect in the file, though they follow from the config."""
    config = model.config
    constants = {
        name.replace("q_proj.bias", "rotary.inv_freq"): rotary_frequencies(
            config.d_model // (FINE_HEADS if name.startswith("dep_layer") else config.n_heads)
        )
        for name in _weights(model)
        if name.endswith("q_proj.bias")
    }
    if isinstance(config, TokenizerConfig):
        constants["tokenizer.bsq.basis"] = 2 ** torch.arange(config.s1_bits + config.s2_bits).flip(0)
        constants["tokenizer.bsq.group_basis"] = 2 ** torch.arange(config.group_size).flip(0)
    return constants
