"""Tells whether a loop leaks file descriptors, as one does that adds a log handler at each evaluation."""

import contextlib
import os

_USUAL_LIMIT = 1024  # of `ulimit -n`
_PATH = hash("open files")  # it stands among those to the job's variables


class OpenFiles:
    """Of one run of one loop."""

    def __init__(self) -> None:
        self._most = self._risen_at = self._rises = 0

    def dangers(self, position: int, iterations_left: float) -> dict[int, str]:
        """If their count has just risen again, at a pace that would pass the limit. A log is opened only once."""
        count, earlier = _count(), self._most
        if count <= earlier:
            return {}
        pace = (count - earlier) / max(position - self._risen_at, 1)
        self._most, self._risen_at, self._rises = count, position, self._rises + bool(earlier)
        is_leak = self._rises > 1 and count + pace * iterations_left > min(_USUAL_LIMIT, os.sysconf("SC_OPEN_MAX"))
        return {_PATH: "it keeps opening files, and may run out of descriptors"} if is_leak else {}


def _count() -> int:
    with contextlib.suppress(OSError):  # Windows has no such folder, and no such limit
        return len(os.listdir("/dev/fd"))
    return 0
