"""A table of text as Markdown, LaTeX and CSV."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from orthogen.system.files import write_text
from orthogen.system.spreadsheets import as_csv

MARKDOWN_ESCAPES = str.maketrans({"|": r"\|", "<": "&lt;", "\n": " "})
LATEX_WORDS = {"±": r"$\pm$", "\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}"}
LATEX_ESCAPES = str.maketrans({c: f"\\{c}" for c in "&%$#_{}"} | LATEX_WORDS)
Cells = Sequence[Sequence[object]]


def markdown(header: Sequence[str], rows: Cells) -> str:
    lines = [header, ["---"] * len(header), *rows]
    texts = ([str(cell).translate(MARKDOWN_ESCAPES) for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in texts)


def latex(caption: str, header: Sequence[str], rows: Cells) -> str:
    def line(cells: Sequence[object]) -> str:
        return " & ".join(str(cell).translate(LATEX_ESCAPES) for cell in cells) + r" \\"

    opening = [r"\begin{table}", r"\centering\scriptsize", rf"\caption{{{caption.translate(LATEX_ESCAPES)}}}"]
    opening += [rf"\begin{{tabular}}{{{'l' * len(header)}}}", r"\hline", line(header), r"\hline"]
    return "\n".join([*opening, *map(line, rows), r"\hline", r"\end{tabular}", r"\end{table}", ""])


def cell_text(mean: float, sd: float, n: int, digits: int) -> str:
    spread = f" ± {sd:.{digits}f}" if n > 1 else ""
    return f"{mean:.{digits}f}{spread} ({n})" if n else "missing"


def write_formats(
    stem: Path, caption: str, header: Sequence[str], rows: Cells, frame: pd.DataFrame, more: str = ""
) -> None:
    write_text(Path(f"{stem}.md"), f"{caption.translate(MARKDOWN_ESCAPES)}\n\n{markdown(header, rows)}{more}")
    write_text(Path(f"{stem}.tex"), latex(caption, header, rows))
    write_text(Path(f"{stem}.csv"), as_csv(frame, digits=6))
