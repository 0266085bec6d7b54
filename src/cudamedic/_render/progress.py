"""A status line under the job's output, for a terminal.

The job writes to a pseudo-terminal, so that it still sees a terminal, and the line can be wiped before its output
lands.
"""

import contextlib
import os
import sys
import time
from collections.abc import Iterator

from .._core.facts import Process
from .._core.facts.progress import Progress
from .._core.sizes import format_size
from .._core.wording import at, duration
from .terminal import printable

_REFRESH_SECONDS = 0.25
_WIPE = b"\r\x1b[K"


class StatusLine:
    def __init__(self) -> None:
        import fcntl
        import termios
        import tty

        self._ours, self._theirs = os.openpty()
        tty.setraw(self._theirs, termios.TCSANOW)  # the real terminal translates line ends
        fcntl.ioctl(self._theirs, termios.TIOCSWINSZ, fcntl.ioctl(2, termios.TIOCGWINSZ, bytes(8)))
        shares_terminal = os.isatty(1) and os.path.sameopenfile(1, 2)
        self.streams: tuple[int | None, int | None, int | None] = (
            None,
            self._theirs if shares_terminal else None,
            self._theirs,
        )
        self._started = self._shown_at = time.monotonic()
        self._is_shown = False
        self._is_at_line_start = True
        self._gear_since: tuple[str, float, int] | None = None  # the gear, with the time and the steps at its start

    def fileno(self) -> int:
        return self._ours

    def forward(self) -> None:
        output = os.read(self._ours, 1 << 16)
        self._write(output)
        self._is_at_line_start = output.endswith(b"\n")

    def is_due(self) -> bool:
        """Never in the middle of the job's own line, such as its progress bar or its prompt."""
        return self._is_at_line_start and time.monotonic() - self._shown_at > _REFRESH_SECONDS

    def show(self, process: Process | None, *, is_measuring: bool) -> None:
        self._shown_at = time.monotonic()
        progress = process.progress if process else Progress()
        gear = "measuring what the job needs" if is_measuring else progress.gear
        parts = [f"{self._shown_at - self._started:.0f} s", gear]
        if progress.steps and not is_measuring:
            parts += self._how_far(progress)
        if process and process.gpus:
            peak_bytes = max(use.peak_reserved_bytes + use.context_bytes for use in (*process.gpus, *process.needs))
            parts += [f"peak {format_size(peak_bytes)}"]
        if process and process.place:
            parts.append(at(process.place))
        width = os.get_terminal_size(2).columns or 80
        self._write(f"\x1b[2m{printable(', '.join(parts))[: width - 1]}\x1b[0m".encode())
        self._is_shown = True

    def _how_far(self, progress: Progress) -> list[str]:
        if progress.steps_left is None:
            return [f"step {progress.steps:,}"]
        if self._gear_since is None or self._gear_since[0] != progress.gear:
            self._gear_since = progress.gear, self._shown_at, progress.steps
        _, since, steps_then = self._gear_since
        parts = [f"step {progress.steps:,} of {progress.steps + progress.steps_left:,}"]
        if progress.steps > steps_then:
            seconds_each = (self._shown_at - since) / (progress.steps - steps_then)
            parts.append(f"{duration(progress.steps_left * seconds_each)} left at this pace")
        return parts

    def _write(self, output: bytes) -> None:
        with contextlib.suppress(OSError):  # the terminal has closed
            sys.stderr.buffer.write(_WIPE + output if self._is_shown else output)
            sys.stderr.buffer.flush()
        self._is_shown = False

    def close(self) -> None:
        self._write(b"" if self._is_at_line_start else b"\n")
        os.close(self._ours)
        os.close(self._theirs)


@contextlib.contextmanager
def status_line() -> Iterator[StatusLine | None]:
    line = None
    if os.isatty(2) and os.environ.get("TERM") != "dumb":
        with contextlib.suppress(OSError, ImportError):  # no pseudo-terminal is to be had, as on Windows
            line = StatusLine()
    try:
        yield line
    finally:
        if line:
            line.close()
