"""Starts a job where there is no reaper, since that needs Linux. It uses only `subprocess`, sockets and psutil.

Blind spots: nothing adopts the job's orphans, so one that is made and abandoned between two looks is missed. If the
launcher is killed outright, the job runs on.
"""

import contextlib
import signal
import socket
import subprocess
import sys
import threading

import psutil

from ..._core.errors import MisuseError
from ..system import family_of, kill
from .reaper import Job

_LOOK_SECONDS = 0.2
_PATIENCE_SECONDS = 5.0
_CRASHED = 0xC0000000  # Windows' exit codes from here on stand for what a signal does elsewhere


class PortableJob:
    """`fileno` becomes readable once the job has ended. It is a socket's, since Windows can wait on nothing else."""

    def __init__(self, job: Job) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        try:
            self._first = job.popen()
        except OSError as error:
            raise MisuseError(f"cannot start the job: {error}") from None
        self._ended, self._announcer = socket.socketpair()
        self._follower = threading.Thread(target=self._follow, daemon=True)
        self._follower.start()

    def fileno(self) -> int:
        return self._ended.fileno()

    def send(self, number: signal.Signals) -> None:
        """Signal the job's first process. On Windows the console has passed Ctrl-C on, and nothing else can."""
        if sys.platform != "win32" or number != signal.SIGINT:
            self._first.send_signal(number)

    def wait(self) -> int:
        """The job's exit code."""
        self._follower.join()
        self._ended.close()
        return -signal.SIGSEGV if self._first.returncode >= _CRASHED else self._first.returncode

    def _follow(self) -> None:
        with self._announcer:
            family: set[psutil.Process] = set()  # each knows its birth, so a reused id is not mistaken for it
            while self._first.returncode is None:
                family.update(family_of(self._first.pid)[1:])
                family = set(filter(psutil.Process.is_running, family))
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._first.wait(_LOOK_SECONDS)
            family.update(*[family_of(process.pid) for process in family if process.is_running()])
            kill(family)
            # Windows cannot remove the scratch folder while one of them has a file open there.
            psutil.wait_procs(list(family), _PATIENCE_SECONDS if sys.platform == "win32" else 0)
