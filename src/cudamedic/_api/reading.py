"""Reports from what is already written: logs, and saved reports. These run in the caller's process."""

import os

from .._core.errors import MisuseError
from .reports import Report, public

_MAX_PATH_CHARACTERS = 4096


def explain(*files: str | os.PathLike[str], text: str | None = None) -> Report:
    """Names the root cause in logs, saved notebooks and JSON reports, read together, or in the log `text`.

    Raises MisuseError if a file cannot be read, or if there is nothing to read.
    """
    from .._collect.logs import inputs, sources
    from .._diagnose.log import verdict

    if not files and text is None:
        raise MisuseError("name a log file, or give the log itself as `text=`")
    if not isinstance(text, str | None):
        raise MisuseError(f"`text` must be a string, not {type(text).__name__}")
    names = [_file_name(file) for file in files]
    if any("\n" in name or len(name) > _MAX_PATH_CHARACTERS for name in names):
        raise MisuseError("that is a log, not a file's name: write `explain(text=...)`")
    return public(verdict.diagnose(inputs.read_inputs(sources.expanded(names), text=text)))


def load_report(file: str | os.PathLike[str]) -> Report:
    """Opens a JSON report of any command, from this release or an earlier one. That of `fit` is a `FitReport`.

    Raises MisuseError if the file is no such report.
    """
    from .._collect.logs import saved_reports, sources

    name = _file_name(file)
    first, *others = saved_reports.from_blocks(name, sources.text_of(name, []))
    if others:
        raise MisuseError(f"{name} holds {len(others) + 1} reports: `explain` can merge them")
    return public(first)


def _file_name(file: object) -> str:
    if not isinstance(file, str | os.PathLike):
        raise MisuseError(f"a file is named by a string or a path, one to an argument, not by {type(file).__name__}")
    if "\0" in (name := os.fsdecode(file)):
        raise MisuseError("a file's name cannot hold a null character")
    return name
