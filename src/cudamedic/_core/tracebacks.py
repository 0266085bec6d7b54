"""Takes cudamedic's frames out of a job's tracebacks, so that they read as they would on a real GPU."""

import os
import sys
from types import TracebackType

from .paths import PACKAGE


def is_ours(filename: str) -> bool:
    return filename.startswith(PACKAGE + os.sep)


def entries(error: BaseException) -> list[TracebackType]:
    found, entry = [], error.__traceback__
    while entry is not None:
        found.append(entry)
        entry = entry.tb_next
    return found


def chain(error: BaseException) -> list[BaseException]:
    """An exception, those that led to it, and those that it groups."""
    found = [error]
    for link in found:
        members = getattr(link, "exceptions", ())
        for earlier in (link.__cause__, link.__context__, *(members if isinstance(members, tuple) else ())):
            if isinstance(earlier, BaseException) and not any(earlier is seen for seen in found):
                found.append(earlier)
    return found


def hide_our_frames(error: BaseException) -> None:
    for link in chain(error):
        kept = None
        for entry in reversed(entries(link)):
            if not is_ours(entry.tb_frame.f_code.co_filename):
                kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        link.__traceback__ = kept


def hide_from_excepthook() -> None:
    show = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, _traceback: TracebackType | None) -> None:
        hide_our_frames(error)
        show(kind, error, error.__traceback__)

    sys.excepthook = excepthook
