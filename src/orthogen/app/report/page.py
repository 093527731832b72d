"""Puts the report's sections in order, as a page and as files."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from orthogen.app.report import diagnostics, results, trial
from orthogen.app.report.blocks import Block, Picture, Table, discreet
from orthogen.app.report.question import Question, Subject
from orthogen.estimator import Estimator

SECTIONS = {
    "The answer": results.the_answer,
    "The protocol and its emulation": trial.protocol,
    "Who is in the trial": trial.patients,
    "Baseline": trial.baseline,
    "Follow-up": trial.follow_up,
    "Missing data": trial.missing,
    "Crude and adjusted results": results.results,
    "Curves": results.curves,
    "Subgroups": results.subgroups,
    "Sensitivity to hidden confounding": results.sensitivity,
    "The check under usual care": diagnostics.usual_care,
    "Overlap": diagnostics.overlap,
    "Calibration": diagnostics.calibration,
    "The table and the settings": diagnostics.settings,
}
PRINT_DPI = 300


@dataclass(frozen=True)
class Report:
    """A section with nothing to show is left out. Each table and figure has a name of its own."""

    title: str
    sections: dict[str, list[Block]]

    @classmethod
    def of(cls, model: Estimator, question: Question) -> "Report":
        subject = Subject(model, question)
        seen: Counter[tuple[type, str]] = Counter()

        def numbered(block: Block) -> Block:
            if not isinstance(block, Table | Picture):
                return block
            seen[type(block), block.name] += 1
            number = seen[type(block), block.name]
            return replace(block, name=block.name if number == 1 else f"{block.name}-{number}")

        sections = {title: list(map(numbered, write(subject))) for title, write in SECTIONS.items()}
        roles = subject.roles
        title = f"{', '.join(roles.events + roles.outcomes)} under plans for {roles.joint_treatment}"
        return cls(title, {title: blocks for title, blocks in sections.items() if blocks})

    @property
    def html(self) -> str:
        environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
        environment.filters |= {"kind": lambda block: type(block).__name__, "discreet": discreet}
        source = Path(__file__).with_name("page.html.j2").read_text(encoding="utf-8")
        return environment.from_string(source).render(title=self.title, sections=self.sections)

    def files(self) -> dict[str, bytes]:
        """Each table as CSV, and each figure as SVG and as PNG for print."""
        files = {}
        for block in (block for blocks in self.sections.values() for block in blocks):
            if isinstance(block, Table):
                files[f"{block.name}.csv"] = block.csv.encode("utf-8-sig")
            elif isinstance(block, Picture):
                files |= {f"{block.name}.{kind}": block.drawn(kind, PRINT_DPI) for kind in ("svg", "png")}
        return files


def render_report(model: Estimator, question: Question) -> str:
    return Report.of(model, question).html
