"""One self-contained HTML page of a study's answers and diagnostics, made from aggregates alone."""

from orthogen.app.report.page import Report, render_report
from orthogen.app.report.question import Question

__all__ = ["Question", "Report", "render_report"]
