"""Times `Forecaster.embeddings` beside a loop over days that calls `embed` for all the series at once.

python scripts/benchmark_embeddings.py MODEL SOURCE [DAYS]

The candles are read beforehand. The loop runs on DAYS evenly spread days, and both are given per embedding.
"""

import logging
import sys
import time
from dataclasses import replace

import numpy as np

from candlewick import CandlewickError, Forecaster
from candlewick.forecast.sources import Histories, read_histories


def main(model: str, source: str, days: str = "8") -> None:
    logging.disable(logging.WARNING)
    forecaster = Forecaster.load(model)
    histories = read_histories(source)

    started = time.process_time()
    table = forecaster.embeddings(histories)
    seconds = time.process_time() - started
    print(f"embeddings: {len(table):,} in {seconds:.1f} s of CPU, {1e6 * seconds / len(table):.0f} µs each")

    dates = np.unique(table["timestamp"])
    looped = 0.0
    similarities = []
    for date in dates[((np.arange(int(days)) + 0.5) / int(days) * len(dates)).astype(int)]:
        rows = table[table["timestamp"] == date].set_index("symbol").drop(columns="timestamp")
        known = [
            each.where(each.timestamps <= date) for each in histories.series if each.symbol in rows.index
        ]
        known = [each for each in known if can_embed(forecaster, replace(histories, series=[each]))]
        started = time.process_time()
        alone = forecaster.embed(replace(histories, series=known, named=True))
        looped += time.process_time() - started
        dense = rows.loc[[each.symbol for each in known]].to_numpy()
        similarities += list(np.vecdot(dense, alone) / np.linalg.norm([dense, alone], axis=2).prod(axis=0))
    each = looped / len(similarities)
    ratio = each * len(table) / seconds
    print(f"loop: {len(similarities):,} embeddings, {1e6 * each:.0f} µs each, {ratio:.1f} times as long")
    median, low = np.quantile(similarities, [0.5, 0.01])
    print(f"cosine of the two: median {median:.4f}, 1st percentile {low:.4f}")


def can_embed(forecaster: Forecaster, history: Histories) -> bool:
    """`embed` refuses a history whose last bars are in doubt."""
    try:
        forecaster.embed(history)
    except CandlewickError:
        return False
    return True


if __name__ == "__main__":
    main(*sys.argv[1:])
