"""What a bundle records of the run that made it, for its card and for later training."""

from dataclasses import asdict

import pandas as pd

from candlewick.model.bundle import Bundle
from candlewick.model.card import Market, Provenance
from candlewick.train.config import FINETUNE, MACHINE_KEYS, PRETRAIN
from candlewick.train.plan.recency import is_recent
from candlewick.train.run import Record
from candlewick_data.shards import Shards
from candlewick_data.split import iso

# These leave no mark on a model, and may name folders and accounts.
PRIVATE_KEYS = {*MACHINE_KEYS, "wandb", "checkpoint", "log_every_steps"}


def provenance_of(
    record: Record, shards: Shards, start: Bundle | None, scores: dict[str, float]
) -> Provenance:
    """Describes a run. One from before runs recorded their starting model's name gives its hash alone."""
    provenance = Provenance(
        command=record.command or (FINETUNE if start else PRETRAIN),
        markets=trained_markets(shards),
        settings={key: value for key, value in asdict(record.settings).items() if key not in PRIVATE_KEYS},
        scores={name: round(score, 4) for name, score in scores.items() if pd.notna(score)},
    )
    if start and record.start_hash:
        provenance["base_model"] = f"{record.start_name or 'a model'}, with weights {record.start_hash[-12:]}"
        if on_hub := record.start_hub_id or start.provenance.get("hub_base_model"):
            provenance["hub_base_model"] = on_hub
    return provenance


def trained_markets(shards: Shards) -> list[Market]:
    """Sums up the training split by class, exchange and frequency."""
    segments = shards.segments
    symbols = shards.symbols()
    rows = []
    for segment in segments.validation_start.nonzero()[0].tolist():
        group = shards.groups[segments.group[segment]]
        if is_recent(group):
            continue
        bars = segments.validation_start.item(segment)
        first, last = (shards.time_of(segment, at) for at in (0, bars - 1))
        rows.append((group.asset_class, group.exchange, group.frequency, symbols[segment], bars, first, last))
    table = pd.DataFrame(rows, columns=list(Market.__annotations__))
    return [
        Market(
            asset_class=str(asset_class),
            exchange=str(exchange),
            frequency=str(frequency),
            symbols=market["symbols"].nunique(),
            bars=int(market["bars"].sum()),
            first=iso(int(market["first"].min())),
            last=iso(int(market["last"].max())),
        )
        for (asset_class, exchange, frequency), market in table.groupby(
            ["asset_class", "exchange", "frequency"]
        )
    ]
