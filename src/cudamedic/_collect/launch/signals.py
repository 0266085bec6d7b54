"""Stands between a job and whoever signals it, so that the job gets each signal once, as it would without us.

A terminal, Slurm and `timeout` signal a whole process group, and the job has then heard already. No system call tells
that from a signal to us alone, so a sentinel is kept in the group: a process that any such signal kills.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NoReturn

from ..._core.errors import MisuseError

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
_SENTINEL = ("/bin/sh", "-c", "ulimit -c 0; exec cat")
_SENTINEL_PATIENCE_SECONDS = 0.1
_POLL_SECONDS = 0.05


class Forwarder:
    """Enter it, `start` the job, and call `forward` often. Nothing is raised while it is open."""

    def __init__(self) -> None:
        self.heard: list[tuple[int, float]] = []  # each signal, and when it came, as `time.time` gives it
        self._ignored: list[int] = []  # as under nohup. The job inherits that, but may set a handler of its own
        self._pending: deque[int] = deque()
        self._sentinel: subprocess.Popen[bytes] | None = None
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> "Forwarder":
        for number in filter(None, (getattr(signal, name, None) for name in _NAMES)):
            earlier = signal.signal(number, self._hear)
            self._undo.callback(signal.signal, number, earlier)
            if earlier == signal.SIG_IGN:
                self._ignored.append(number)
        self._undo.callback(self._dismiss_sentinel)
        self._call_sentinel()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> "subprocess.Popen[bytes]":
        """The job inherits our streams, our other open files and our process group."""

        def ignore_again() -> None:
            for number in self._ignored:
                signal.signal(number, signal.SIG_IGN)

        prepare = ignore_again if self._ignored and sys.platform != "win32" else None
        try:
            return subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare)
        except OSError as error:
            raise MisuseError(f"cannot start {command[0]}: {error.strerror}") from None

    def _hear(self, number: int, _frame: object) -> None:
        if number not in self._ignored:
            self.heard.append((number, time.time()))
        self._pending.append(number)

    def forward(self, job: "subprocess.Popen[bytes]") -> None:
        if not self._pending:
            return
        went_to_group = self._has_sentinel_died()
        while self._pending:
            number = self._pending.popleft()
            with contextlib.suppress(OSError):
                if sys.platform != "win32" and not (went_to_group and os.getpgid(job.pid) == os.getpgrp()):
                    job.send_signal(number)
        if went_to_group:
            self._dismiss_sentinel()
            self._call_sentinel()

    def _has_sentinel_died(self) -> bool:
        try:
            return self._sentinel is not None and self._sentinel.wait(_SENTINEL_PATIENCE_SECONDS) < 0
        except subprocess.TimeoutExpired:
            return False

    def _call_sentinel(self) -> None:
        """It leaves when we do, since its input then closes."""
        with contextlib.suppress(OSError):  # without one, every signal is passed on
            quiet = subprocess.DEVNULL
            self._sentinel = subprocess.Popen(
                _SENTINEL, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env={"PATH": os.defpath}
            )

    def _dismiss_sentinel(self) -> None:
        if self._sentinel is not None:
            self._sentinel.kill()
            self._sentinel.communicate()
            self._sentinel = None


def wait(job: "subprocess.Popen[bytes]", forwarder: Forwarder, seconds: float) -> bool:
    """Whether the job has ended. It waits about so long, and passes signals on meanwhile."""
    deadline = time.monotonic() + seconds
    while job.poll() is None and time.monotonic() < deadline:
        forwarder.forward(job)
        time.sleep(min(_POLL_SECONDS, seconds))
    return job.returncode is not None


def die_of(number: int) -> NoReturn:
    """End this process as a signal ended the job, so that a shell or a launcher sees the same."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core would replace the job's
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
    sys.exit(128 + number)
