"""A table of text as Markdown and LaTeX."""

from collections.abc import Sequence

LATEX_ESCAPES = str.maketrans({c: f"\\{c}" for c in "&%$#_{}"} | {"±": r"$\pm$", "\\": r"\textbackslash{}"})
Rows = Sequence[Sequence[object]]


def markdown(header: Sequence[str], rows: Rows) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def latex(caption: str, header: Sequence[str], rows: Rows) -> str:
    def line(cells: Sequence[object]) -> str:
        return " & ".join(str(cell).translate(LATEX_ESCAPES) for cell in cells) + r" \\"

    opening = [r"\begin{table}", r"\centering\scriptsize", rf"\caption{{{caption.translate(LATEX_ESCAPES)}}}"]
    opening += [rf"\begin{{tabular}}{{{'l' * len(header)}}}", r"\hline", line(header), r"\hline"]
    return "\n".join([*opening, *map(line, rows), r"\hline", r"\end{tabular}", r"\end{table}", ""])
