"""The report of `fix`, for people. The diff itself is not shown here, since it goes to standard output."""

import dataclasses

from .._core.facts.run import Run
from .._core.findings import Report
from .._core.results.fix import FixReport, Patch
from .._core.wording import at
from .._diagnose.causes import has_patcher
from .._diagnose.edits.reach import is_within_reach
from . import terminal
from .terminal import Page

_DIFF_STYLES = {"+": "green", "-": "red"}


def show_trial(page: Page, description: str, outcome: str) -> None:
    page.write(f"{description}: {outcome}", label="  tried: ", label_style="dim", style="dim")


def show_patches(report: FixReport, page: Page) -> None:
    for number, patch in enumerate(report.patches, 1):
        page.write()
        _show_patch(page, number, patch)
        if _has_held_back(report) and not patch.applied:
            for line in patch.diff.splitlines():
                page.write(line.expandtabs(), label="    ", style=_DIFF_STYLES.get(line[:1], "dim"), wraps=False)
    if report.diff:
        page.write()


def _show_patch(page: Page, number: int, patch: Patch) -> None:
    finding = patch.finding
    page.write(patch.description, label=f"patch {number} [{finding.cause}]: ", label_style="bold green", style="bold")
    where = f", at {at(finding.location)}" if finding.location else ""
    page.write(finding.headline + where, label="  mends: ", label_style="blue")
    page.write(patch.confirmation, label="  confirmed: ", label_style="blue")
    if not patch.changes_results:
        page.write(patch.effect_reason, label="  harmless: ", label_style="blue")
        return
    label = "  not shown to be harmless: " if patch.effect == "unknown" else "  changes results: "
    page.write(
        f"{patch.effect_reason}; `--apply` takes it only with `--unsafe`", label=label, label_style="bold yellow"
    )


def show_rest(report: FixReport, page: Page) -> None:
    """What remains, what to do next, and the verdict."""
    advice = []
    if report.findings and not _has_held_back(report):
        if not any(has_patcher(finding.cause) for finding in report.findings):
            reason = "what remains needs your decision, so there is no patch for it"
        elif report.rejected:
            reason = "none of the changes that were tried for what remains was confirmed"
        else:
            reason = "no sure patch was found for what remains"
        advice.append(f"{reason}: each `fix:` line is a choice")
    if report.diff and not any(patch.applied for patch in report.patches):
        unsafe = " --unsafe" if any(patch.changes_results for patch in report.patches) else ""
        advice.append(f"your files are unchanged: run again with `--apply{unsafe}`, or give the diff to `git apply`")
    terminal.show(dataclasses.replace(report, notes=(*report.notes, *advice)), page)


def _has_held_back(report: FixReport) -> bool:
    return any(patch.finding in report.findings and not patch.applied for patch in report.patches)


def pointing_to_fix(report: Report, run: Run) -> Report:
    """A rehearsal's report, with a note if `fix` has patches to try for its first finding."""
    if not report.findings or not is_within_reach(report.findings[0], run):
        return report
    note = "`cudamedic fix`, with the same arguments, looks for a patch and confirms it by rehearsing again"
    return dataclasses.replace(report, notes=(*report.notes, note))
