"""Prints a running notebook's tracebacks and warnings with cells and lines.

Python's own printer opens the file that a frame names, and so would show lines of the notebook's JSON.
"""

import re
import sys
import threading
import traceback
import warnings
from typing import Any

from ..._core.patching import assign
from ..._core.source import syntax
from ..._core.tracebacks import hide_our_frames

# As text, since a loader's worker sends its traceback inside a message.
_FRAME = re.compile(r'File "([^"\n]+\.ipynb)", line (\d+)', re.IGNORECASE)
_WARNING = re.compile(r"\A([^\n]+\.ipynb):(\d+)", re.IGNORECASE)


def install() -> None:
    """Call it before anything wraps these hooks."""
    format_warning = warnings.formatwarning

    def format_with_cell(*arguments: Any, **keywords: Any) -> str:
        return _WARNING.sub(lambda found: f"{found[1]}, {_where(found)}", format_warning(*arguments, **keywords))

    assign(warnings, "formatwarning", format_with_cell)
    assign(sys, "excepthook", lambda _kind, error, _traceback: show(error))
    assign(threading, "excepthook", _on_thread_exception)


def show(error: BaseException) -> None:
    hide_our_frames(error)
    start = error.__traceback__
    while start is not None and start.tb_frame.f_globals.get("__name__") == "runpy":
        start = start.tb_next
    text = "".join(traceback.format_exception(type(error), error, start))
    sys.stdout.flush()
    sys.stderr.write(_FRAME.sub(lambda found: f'File "{found[1]}", {_where(found)}', text))


def _where(found: re.Match[str]) -> str:
    place = syntax.place(found[1], int(found[2]))
    return f"cell {place.cell}, line {place.shown_line}" if place.cell else f"line {place.line}"


def _on_thread_exception(event: threading.ExceptHookArgs) -> None:
    if event.exc_value is not None and event.exc_type is not SystemExit:
        sys.stderr.write(f"Exception in thread {event.thread.name if event.thread else ''}:\n")
        show(event.exc_value)
