"""What a report is made of. No block holds a count of one to four patients."""

import base64
import io
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from orthogen.data.limits import MIN_DISCLOSED
from orthogen.system.spreadsheets import as_csv

FEW = f"<{MIN_DISCLOSED}"
HIDDEN = "hidden"
SMALL = rf"[1-{MIN_DISCLOSED - 1}]"
SMALL_COUNT = re.compile(
    rf"(?<![\w.,<-]){SMALL}(?= (followers|patients|others|supported)\b)|(?<=effective size ){SMALL}(?!\.?\d)"
)


SURVIVORS = re.compile(r"(\d\d+)( followers still at risk, effective size )(\d+)")


def count(number: float) -> str:
    return HIDDEN if math.isnan(number) else FEW if 0 < number < MIN_DISCLOSED else f"{number:,.0f}"


def tallied(counts: Mapping[str, float]) -> dict[str, str]:
    """Counts whose total is shown. A lone small one would follow from it, so the next is hidden too."""
    texts = {name: count(number) for name, number in counts.items()}
    others = [name for name, number in counts.items() if number >= MIN_DISCLOSED]
    if sum(text in (FEW, HIDDEN) for text in texts.values()) == 1 and others:
        texts[min(others, key=counts.__getitem__)] = HIDDEN
    return texts


def overlapping(counts: Mapping[str, int]) -> dict[str, str]:
    """Counts that add up in several ways. If one is small, the others are rounded."""
    if all(count(number) != FEW for number in counts.values()):
        return {name: count(number) for name, number in counts.items()}
    return {
        name: FEW if count(x) == FEW else f"about {round(x + 0.5, -1):,.0f}" for name, x in counts.items()
    }


def with_share(text: str, number: float, total: float) -> str:
    return text if text in (FEW, HIDDEN) or not total else f"{text} ({number / total:.0%})"


def discreet(text: str) -> str:
    """A sentence without its small counts. Survivors are rounded, or the followers' few events would show."""

    def rounded(found: re.Match[str]) -> str:
        return (
            f"about {round(int(found[1]), -1)}{found[2]}about {max(round(int(found[3]), -1), MIN_DISCLOSED)}"
        )

    return SMALL_COUNT.sub(FEW, SURVIVORS.sub(rounded, text))


class Cell(NamedTuple):
    """With a line of small print."""

    text: str
    note: str = ""


class Text(NamedTuple):
    """`style` is `plain`, `guide`, `lead`, `clear` or `heading`."""

    text: str
    style: str = "plain"


class Flags(NamedTuple):
    title: str
    findings: Sequence[str]


class Flow(NamedTuple):
    """A diagram: who was assessed, who was left out, who remained, and each plan's followers."""

    assessed: str
    left_out: Sequence[str]
    included: str
    arms: Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Table:
    """`name` is that of its file. With `numbers`, all columns but the first are aligned right."""

    name: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    numbers: bool = False

    @property
    def cells(self) -> list[list[Cell]]:
        rows = [[cell if isinstance(cell, Cell) else Cell(cell) for cell in row] for row in self.rows]
        return [[Cell(*map(discreet, cell)) for cell in row] for row in rows]

    @property
    def csv(self) -> str:
        rows = [["; ".join(filter(None, cell)) for cell in row] for row in self.cells]
        return as_csv(pd.DataFrame(rows, columns=list(self.columns)), digits=10)

    @property
    def address(self) -> str:
        return embedded("text/csv;charset=utf-8", self.csv.encode("utf-8-sig"))


@dataclass(frozen=True)
class Picture:
    name: str
    figure: Figure
    description: str

    def drawn(self, kind: str, dpi: int = 110) -> bytes:
        image = io.BytesIO()
        self.figure.savefig(
            image, format=kind, dpi=dpi, metadata={"Software": None} if kind == "png" else None
        )
        return image.getvalue()

    @property
    def address(self) -> str:
        return embedded("image/png", self.drawn("png"))


def embedded(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


Block = Text | Flags | Flow | Table | Picture


def guide(text: str) -> Text:
    return Text(text, "guide")


def heading(text: str) -> Text:
    return Text(text, "heading")
