"""The benchmark's peer: reading, cleaning and writing as a plain pandas script would do them.

Usage: pandas_prepare.py FOLDER OUT. It prints the bars that it kept. It reads only tidy files under
<class>/<exchange>/<frequency>/, and writes with tarfile, which spares it webdataset's import of torch.
"""

import io
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

TABLE = yaml.safe_load((Path(__file__).parents[1] / "configs" / "cleaning.yaml").read_text())
PRICES = ["open", "high", "low", "close"]


def run_lengths(flags):
    return flags.groupby((flags != flags.shift()).cumsum()).transform("size") * flags


def segments(bars, frequency):
    rules = TABLE["frequencies"][frequency]
    bars = bars.dropna(subset=PRICES, how="all").sort_values("timestamp", kind="stable")
    bars = bars.drop_duplicates("timestamp", keep="last").reset_index(drop=True)
    bars["volume"] = bars["volume"].fillna(0).clip(lower=0)
    if "amount" not in bars:
        bars["amount"] = bars["volume"] * bars[PRICES].mean(axis=1)
    sound = (np.isfinite(bars[PRICES]) & (bars[PRICES] > 0)).all(axis=1)
    bars["high"], bars["low"] = bars[PRICES].max(axis=1), bars[PRICES].min(axis=1)
    idle = run_lengths(bars["volume"] == 0)
    removed = ~sound | (bars["high"] > TABLE["max_range"] * bars["low"])
    removed |= run_lengths(bars["close"].diff() == 0) > rules["max_unchanged"]
    removed |= (idle > rules["max_zero_volume"]) & (idle < min(rules["min_bars"], len(bars)))
    step = pd.Timedelta(frequency.replace("d", "D").replace("w", "W"))
    cut = removed | removed.shift(fill_value=False)
    cut |= bars["timestamp"].diff() > max(pd.Timedelta(days=TABLE["halt_days"]), TABLE["halt_bars"] * step)
    cut |= (bars["open"] / bars["close"].shift() - 1).abs() > rules["max_jump"]
    for _, segment in bars[~removed].groupby(cut.cumsum()[~removed]):
        if len(segment) >= rules["min_bars"]:
            yield segment


def add(tar, name, array):
    np.save(buffer := io.BytesIO(), array)
    member = tarfile.TarInfo(name)
    member.size = buffer.tell()
    buffer.seek(0)
    tar.addfile(member, buffer)


def main(folder, out):
    out.mkdir()
    index = []
    with tarfile.open(out / "shard.tar", "w") as tar:
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            table = (
                pd.read_csv(path, parse_dates=["timestamp"])
                if path.suffix == ".csv"
                else pd.read_parquet(path)
            )
            for symbol, bars in table.groupby("symbol") if "symbol" in table else [(path.stem, table)]:
                for segment in segments(bars, path.parent.name):
                    values = np.ascontiguousarray(segment[[*PRICES, "volume", "amount"]], np.float64)
                    add(tar, f"{len(index)}.bars.npy", values)
                    add(tar, f"{len(index)}.time.npy", segment["timestamp"].to_numpy("M8[ns]"))
                    index.append((symbol, len(segment)))
    pd.DataFrame(index, columns=["symbol", "bars"]).to_parquet(out / "index.parquet")
    print(f"Kept {sum(bars for _, bars in index):,}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
