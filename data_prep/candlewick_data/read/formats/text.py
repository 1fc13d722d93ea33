"""Turns bytes in any encoding into blocks of UTF-8."""

import codecs
import math
import re
from collections.abc import Iterator
from typing import IO

import charset_normalizer

from candlewick_data.errors import CandlewickError

BLOCK_BYTES = 16 << 20
MAX_LINE_BYTES = 1 << 20
_NARROW = ["utf_8", "gb18030", "cp932", "cp1252"]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_IN_A_LATIN_WORD = re.compile(r"[A-Za-z][^ -~\s][a-z]")  # two accented letters pass for one Chinese character
_REMEDY = "Name its encoding with read.encoding=NAME."


def text_blocks(stream: IO[bytes], encoding: str | None, longest: int = MAX_LINE_BYTES) -> Iterator[bytes]:
    """Yields whole lines of UTF-8, a block at a time. Only the last block may end without a newline."""
    decoder = None
    rest = b""
    more = True
    while more:
        block = stream.read(BLOCK_BYTES)
        more = len(block) == BLOCK_BYTES
        try:
            if decoder is None and (encoding or not block.isascii() or b"\0" in block[:4]):
                decoder = codecs.getincrementaldecoder(encoding or _encoding_of(block))()
            if decoder:
                block = decoder.decode(block).removeprefix("\ufeff").encode()
        except (UnicodeError, LookupError) as error:
            raise CandlewickError(f"{error}. {_REMEDY}") from error
        block = block.replace(b"\0", b"")  # the padding of fixed-width exports
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1
        if len(block) - end + (0 if end else len(rest)) > longest:
            raise CandlewickError(f"a line is longer than the limit of {longest >> 20} MB.")
        if more and not end:
            rest += block
        elif more:
            yield b"".join([rest, memoryview(block)[:end]])
            rest = block[end:]
        elif rest or block:
            yield rest + block


def _encoding_of(block: bytes) -> str:
    """Judged by the lines that are not ASCII, but for the last, which may end within a character."""
    lines = [line for line in block.splitlines(keepends=True) if not line.isascii()]
    sample = b"".join(lines[:-1][:50] or lines)
    candidates = _NARROW
    if block[:2048].count(0) > min(len(block), 2048) / 8:
        sample = block[: min(len(block), 2048) // 4 * 4]
        candidates = _WIDE
    matches = charset_normalizer.from_bytes(sample, 1, len(sample), math.inf, cp_isolation=candidates)
    if not matches:
        raise CandlewickError(f"this is not text in a known encoding. {_REMEDY}")
    # Other encodings are hardly ever valid UTF-8 by chance, though a short word may score better in them.
    best = min(matches, key=lambda match: match.encoding != "utf_8").encoding
    text = sample.decode(best, "replace")
    if best in ("gb18030", "cp932") and _IN_A_LATIN_WORD.search(text) and not re.search(r"[^ -~\s]{2}", text):
        return "cp1252"
    # Common Chinese characters pass for half-width kana, but no kanji or full-width kana passes for them.
    return "gb18030" if best == "cp932" and "\ufffd" not in sample.decode("gb2312", "replace") else best
