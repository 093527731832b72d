"""One pass over a text file, which measures it and finds its encoding before anything is kept."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO

import chardet
import numpy as np

from orthogen.data.limits import require_bytes, require_rows

BLOCK = 2**20
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
NO_TEXT = "it is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8"
Opener = Callable[[], AbstractContextManager[IO[bytes]]]


def encoding_of(content: bytes) -> str:
    found = chardet.detect(content, max_bytes=BLOCK, include_encodings=ENCODINGS, compat_names=False)
    if found["encoding"] is None:
        raise ValueError(NO_TEXT)
    return found["encoding"]


@dataclass(frozen=True)
class Text:
    """What a file's bytes show.

    Attributes:
        lines: About how many it has.
        quoted: Whether it has any quote.
    """

    encoding: str
    lines: int
    quoted: bool

    @classmethod
    def of(cls, opener: Opener) -> "Text":
        size = 0
        lines = 0
        quoted = False
        sample = b""
        with opener() as file:
            while block := file.read(BLOCK):
                breaks = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))) or block.count(
                    b"\r"
                )
                if not breaks and len(block) == BLOCK:
                    raise ValueError(f"it has a line of over {BLOCK >> 20} MiB")
                size += len(block)
                lines += breaks
                require_bytes(size)
                require_rows(lines - 1)
                quoted = quoted or b'"' in block
                if sample.isascii():  # such a block fits every encoding
                    sample = block
        return cls(encoding_of(sample), lines, quoted)
