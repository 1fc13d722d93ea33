"""Encodings, and files that are read while they are being written."""

import gzip
import io
import json
import lzma
import zipfile

import fsspec
import numpy as np
import pandas as pd
import pytest

from candlewick_data.bars import COLUMNS
from candlewick_data.errors import CandlewickError
from candlewick_data.read import read_candles
from tests.support import random_walk

CANDLES = random_walk(40, price=2500).round(dict.fromkeys(COLUMNS, 2))


def read(content, name="A.csv", **options):
    fsspec.filesystem("memory").pipe_file(f"/text/{name}", content)
    return read_candles(f"memory://text/{name}", **options)


def text_of(candles, **options):
    return candles.to_csv(index=False, float_format="%.2f", **options)


@pytest.mark.parametrize("block_bytes", [1 << 20, 1001])
@pytest.mark.parametrize(
    ("symbol", "encoding"),
    [
        *(("Café", "cp1252"), ("Börse", "cp1252"), ("Société Générale", "cp1252"), ("浦发银行", "gbk")),
        *(("トヨタ自動車", "cp932"), ("Café", "utf-8"), ("上海", "utf-16"), ("Café", "utf-16-be")),
    ],
)
def test_a_late_symbol_that_is_not_ascii_is_decoded(monkeypatch, symbol, encoding, block_bytes):
    monkeypatch.setattr("candlewick_data.read.formats.text.BLOCK_BYTES", block_bytes)
    candles = CANDLES.assign(symbol=["Acme"] * 35 + [symbol] * 5)
    found = read(text_of(candles).encode(encoding))
    assert found.groupby("symbol").size().to_dict() == {"Acme": 35, symbol: 5}


def test_bytes_that_are_not_in_the_encoding_are_refused():
    content = text_of(CANDLES.assign(symbol=["Café"] * 20 + ["Acme"] * 20)).encode("cp1252")
    for encoding in ("utf-8", "no such thing"):
        with pytest.raises(CandlewickError, match=r"A\.csv.*read\.encoding"):
            read(content, encoding=encoding)
    assert set(read(content, encoding="latin-1").symbol) == {"Acme", "Café"}


def test_padding_with_nul_is_neither_utf16_nor_part_of_a_symbol():
    padded = text_of(CANDLES.assign(symbol=["Café\0"] + ["Café"] * 39))
    pd.testing.assert_frame_equal(read(padded.encode()), read(text_of(CANDLES).encode()))


def test_a_workbook_with_only_a_header_holds_no_bars():
    with pytest.raises(CandlewickError, match="holds no bars"):
        read(saved(CANDLES[:0].to_excel), "A.xlsx")


def saved(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def zipped(buffer):
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("A.csv", text_of(CANDLES))


RECORDS = CANDLES.astype({"timestamp": str}).to_dict("records")
TEXTS = {
    "amount.csv": text_of(CANDLES).encode(),
    "close.csv": text_of(CANDLES.iloc[:, :5], lineterminator="\r\n").encode(),
    "whole volume.csv": text_of(CANDLES.iloc[:, :5].assign(volume=range(10_000, 10_040))).encode(),
    "symbol.csv": text_of(CANDLES.assign(symbol="Café №")).encode(),
    "time.csv": text_of(CANDLES.iloc[:, ::-1]).encode(),
    "unused.csv": text_of(CANDLES.assign(trades=123)).encode(),
    "quoted.csv": text_of(CANDLES, quoting=1).encode(),
    "commas.csv": text_of(CANDLES, sep=";", decimal=",").encode(),
    "headerless.csv": text_of(CANDLES, header=False).encode(),
    "utf-16.csv": text_of(CANDLES).encode("utf-16"),
    "a.jsonl": "".join(json.dumps(record) + "\n" for record in RECORDS).encode(),
}
FILES = TEXTS | {
    "a.json": json.dumps(RECORDS).encode(),
    "a.csv.gz": gzip.compress(TEXTS["amount.csv"]),
    "a.jsonl.xz": lzma.compress(TEXTS["a.jsonl"]),
    "a.zip": saved(zipped),
    "a.parquet": saved(CANDLES.to_parquet),
    "a.feather": saved(CANDLES.to_feather),
    "a.xlsx": saved(CANDLES.to_excel),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_cut_at_any_byte_gives_a_prefix_of_its_bars_or_a_clear_error(name):
    content = FILES[name]
    whole = read(content, name)
    assert len(whole) == len(CANDLES)
    anywhere = np.random.default_rng(0).integers(len(content), size=40)
    for size in [*anywhere, *range(len(content) - 70, len(content))]:
        lines = content[:size].count(b"\n")
        try:
            found = read(content[:size], name)
        except CandlewickError as error:
            assert name in str(error)  # noqa: PT017
            assert name not in TEXTS or lines < 5, size
            continue
        if name in TEXTS:
            assert len(found) >= lines - 2, size  # a header, and a newline of which a byte is missing
        if name in TEXTS and lines < 8:  # too few lines to show how long their last cell usually is
            found = found[:-1]
        pd.testing.assert_frame_equal(found, whole[: len(found)], check_exact=True, obj=f"{size} bytes")


@pytest.mark.parametrize("name", TEXTS)
def test_a_complete_last_line_needs_no_newline(name):
    encoding = "utf-16" if "16" in name else "utf-8"
    content = TEXTS[name].decode(encoding).rstrip().encode(encoding)
    pd.testing.assert_frame_equal(read(content, name), read(TEXTS[name], name))


def test_a_last_volume_of_zero_is_complete():
    text = text_of(CANDLES.iloc[:, :5].assign(volume=[12345] * 39 + [0]))
    assert len(read(text.rstrip().encode())) == 40


@pytest.mark.parametrize("bars", [1, 3, 40])
def test_a_half_written_close_is_left_out_and_named(tmp_path, caplog, bars):
    text = text_of(CANDLES.iloc[:bars, :5])
    (tmp_path / "A.csv").write_text(text[:-6])
    (tmp_path / "B.csv").write_text(text)
    assert len(read_candles(tmp_path)) == 2 * bars - 1
    assert text[:-6].splitlines()[-1] in caplog.text
