"""Any command's report as plain text, for `print(report)` and notebooks."""

import io

from .._findings import Report
from .._fit.results import FitReport
from .._inspector.report import MachineReport
from . import fit, inventory, terminal


def show(report: Report, page: terminal.Page) -> None:
    if isinstance(report, MachineReport):
        inventory.show(report.inventory, page)
    if isinstance(report, FitReport):
        fit.show(report, page)
    else:
        terminal.show(report, page)


def to_text(report: Report) -> str:
    text = io.StringIO()
    show(report, terminal.Page(stderr=False, file=text))
    return text.getvalue().strip("\n")
