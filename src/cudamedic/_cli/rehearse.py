import dataclasses

import click

from .._core.errors import ExitCode
from .._render import files, terminal
from .options import JOB_USAGE, JobCommand, Request, rehearsal_options
from .output import (
    EXIT_CODES,
    check_reports,
    check_writable,
    html_option,
    json_option,
    verbose_option,
    write_file,
    write_reports,
)


@click.command(cls=JobCommand, options_metavar=JOB_USAGE)
@rehearsal_options
@verbose_option
@json_option
@html_option
@click.option(
    "--snapshot", "snapshot_file", metavar="FILE", help="Write the allocator's history, for pytorch.org/memory_viz."
)
def rehearse(
    request: Request, verbose: bool, json_file: str | None, html_file: str | None, snapshot_file: str | None
) -> ExitCode:
    """Run a job on virtual GPUs, and say whether, where and why it would fail.

    The job runs unmodified. Its models' repeated work is left out, the files that it writes are discarded, and it can
    only read from the network.

    \b
    Exit codes: 0 no error found, 1 an error found, 2 misuse, 3 inconclusive.
    """
    check_reports("rehearse", json_file, html_file, inputs=request.words[:1])
    check_writable(snapshot_file, files.SNAPSHOT, request.words[:1])
    # These need Linux, which the other commands do not.
    from .._collect.launch import rehearsal
    from .._render.progress import status_line

    page = terminal.Page(stderr=True, is_verbose=verbose)
    page.write(f"rehearsing {request.target.name} on {request.machine}", label="cudamedic: ", label_style="bold")
    options = dataclasses.replace(request.options, keeps_snapshot=bool(snapshot_file), holds_tracebacks=not verbose)
    with status_line() as display:
        run = rehearsal.rehearse(request.target, options, display, on_start=_load_rules)
    # Only now, so that the job starts sooner.
    from .._diagnose.run.batch import for_whole_submission
    from .._diagnose.run.fixable import pointing_to_fix
    from .._diagnose.run.verdict import diagnose
    from .._render import tracebacks
    from .._render.report import show

    report = None
    try:
        report = for_whole_submission(diagnose(run), run)
    finally:
        tracebacks.show(run.held_tracebacks, report, page)
    try:
        write_reports(report, json_file, html_file, request.target.name)
        if snapshot_file and run.snapshot:
            write_file(snapshot_file, run.snapshot, files.SNAPSHOT)
    finally:
        show(pointing_to_fix(report, run), page)
    return EXIT_CODES[report.verdict]


def _load_rules() -> None:
    from .._diagnose import causes
    from .._diagnose.run import verdict  # noqa: F401

    causes.rules("in_run")
