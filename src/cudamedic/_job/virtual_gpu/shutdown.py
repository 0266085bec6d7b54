"""Lets autograd's threads come to rest before the interpreter shuts down.

`backward()` returns a moment before its thread has dropped the last tensors. Those have been seen by Python, so
dropping them takes the GIL, and a thread that asks for it during shutdown aborts the process.
"""

import contextlib
import time
from pathlib import Path

_POLL_SECONDS = 0.002
_PATIENCE_SECONDS = 2.0


def wait_for_autograd() -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    before = _autograd_threads()
    while before and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)  # frees the GIL
        after = _autograd_threads()
        if after == before and all(state.startswith("State:\tS") for state in after):
            return
        before = after


def _autograd_threads() -> list[str]:
    """For each, its state and how often it has been switched out."""
    found = []
    for status in sorted(Path("/proc/self/task").glob("*/status")):
        with contextlib.suppress(OSError):  # the thread has ended
            lines = status.read_text(errors="replace").splitlines()
            if "pt_autograd" in lines[0]:
                found.append(" ".join(line for line in lines if line.startswith("State") or "ctxt_switches" in line))
    return found
