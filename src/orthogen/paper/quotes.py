"""Keeps the tables that the docs quote equal to the result rows."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from orthogen.system.files import write_text

QUOTE = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def refresh_quotes(pages: Iterable[Path], tables: Mapping[str, str]) -> None:
    def quoted(match: re.Match[str]) -> str:
        return f"{match[1]}\n{tables.get(match[2], 'Not run yet.').rstrip()}\n\n{match[3]}"

    for page in pages:
        write_text(page, QUOTE.sub(quoted, page.read_text(encoding="utf-8")))
