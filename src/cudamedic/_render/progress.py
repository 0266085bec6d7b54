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
from .._core.sizes import format_size
from .._core.wording import at, counted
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
        parts = [
            f"{'measuring what the job needs' if is_measuring else 'rehearsing'} {self._shown_at - self._started:.0f} s"
        ]
        if process and process.gpus:
            peak_bytes = max(use.peak_reserved_bytes + use.context_bytes for use in (*process.gpus, *process.needs))
            parts += [counted(process.whole_steps, "step"), f"peak {format_size(peak_bytes)}"]
        if process and process.place:
            parts.append(at(process.place))
        width = os.get_terminal_size(2).columns or 80
        self._write(f"\x1b[2m{printable(', '.join(parts))[: width - 1]}\x1b[0m".encode())
        self._is_shown = True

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
