"""Times `candlewick prepare` beside a plain pandas script, each as a whole process.

Usage: benchmark_prepare.py [CASE]... [--scratch DIR] [--repeats N] [--no-peer]
With CANDLEWICK_CANDLES set, the cases `corpus` and `extra` are real candles.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

# name: format, files, symbols in a file, bars of each symbol
CASES = {
    "large-parquet": ("parquet", 1, 100, 200_000),
    "large-csv": ("csv", 1, 50, 200_000),
    "small-csv": ("csv", 3000, 1, 2500),
    "small-parquet": ("parquet", 3000, 1, 2500),
    "one-csv": ("csv", 1, 1, 2500),
    "huge-csv": ("csv", 1, 250, 200_000),
    "huge-parquet": ("parquet", 1, 250, 200_000),
    "huge-series": ("parquet", 1, 1, 50_000_000),
}
REAL = ("corpus", "extra")


def write_case(folder, kind, files, symbols, bars):
    """Random walks in cents, in which one bar in 50,000 lacks its close."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    rng = np.random.default_rng(0)

    def chunks():
        for symbol in range(symbols):
            for start in range(0, bars, 1_000_000):
                size = min(bars - start, 1_000_000)
                path = 100 * np.exp(np.cumsum(rng.normal(0, 1e-3, size + 1)))
                open_, close = path[:-1].round(2), path[1:].round(2)
                table = {
                    "timestamp": np.datetime64("2000-01-01", "s") + 60 * np.arange(start, start + size),
                    "open": open_,
                    "high": (np.maximum(open_, close) + rng.exponential(0.05, size)).round(2),
                    "low": (np.minimum(open_, close) * (1 - rng.exponential(5e-4, size))).round(2),
                    "close": pa.array(close, mask=rng.random(size) < 2e-5),
                    "volume": rng.integers(1, 100_000, size),
                }
                yield pa.table(({"symbol": pa.repeat(f"S{symbol}", size)} if symbols > 1 else {}) | table)

    (folder := folder / "stock" / "us" / "1min").mkdir(parents=True)
    open_writer = pyarrow.csv.CSVWriter if kind == "csv" else pyarrow.parquet.ParquetWriter
    for number in range(files):
        first = next(tables := chunks())
        with open_writer(folder / f"T{number}X.{kind}", first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of the largest process
    printed: str

    def count(self, label):
        return int(re.search(rf"^{label} +([\d,]+)", self.printed, re.MULTILINE)[1].replace(",", ""))

    def __str__(self):
        return f"{self.seconds:6.2f} s, {self.cpu_seconds:6.2f} CPU s, {self.megabytes:5.0f} MB"


def measure(command, out):
    os.sync()
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    run = Run(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, printed)
    shutil.rmtree(out, ignore_errors=True)
    return sys.exit(printed) if status else run


def run_case(name, scratch, options):
    source, out = scratch / name, scratch / "out"
    if name in REAL:
        source = Path(os.environ["CANDLEWICK_CANDLES"], name)
    elif not source.exists():
        with ProcessPoolExecutor(1) as pool:  # or the commands would inherit this process's peak memory
            pool.submit(write_case, source, *CASES[name]).result()
    ours = min(
        measure(["-m", "candlewick", "prepare", source, "--out", out], out) for _ in range(options.repeats)
    )
    rows, files = ours.count("Rows in"), sum(path.is_file() for path in source.rglob("*"))
    print(f"{name}: {rows:,} rows in {files:,} files")
    print(
        f"  candlewick {ours}: {rows / ours.seconds:,.0f} rows and {files / ours.seconds:,.0f} files a second"
    )
    if not options.no_peer:
        script = Path(__file__).with_name("pandas_prepare.py")
        peer = min(measure([script, source, out], out) for _ in range(options.repeats))
        more = peer.count("Kept") - ours.count("Kept")
        print(f"  pandas     {peer}: {peer.seconds / ours.seconds:.1f} times as long, {more:+,} bars kept")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"among {', '.join([*CASES, *REAL])}")
    parser.add_argument("--scratch", type=Path, help="keeps the generated files for the next run")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.cases or [*CASES, *(REAL if "CANDLEWICK_CANDLES" in os.environ else ())]:
            run_case(name, options.scratch or Path(scratch), options)


if __name__ == "__main__":
    main()
