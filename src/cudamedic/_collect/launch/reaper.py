"""A process between the launcher and the job, which sees to it that none of the job's processes outlives the rehearsal.

It adopts the job's orphans, and it notices if the launcher is killed. All stay in the terminal's foreground group, so
the job can read the keyboard and hears Ctrl-C as it would without us.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import psutil

from ..._core.errors import MisuseError
from ..system import kill

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.02
_ORPHAN_PATIENCE_SECONDS = 5.0

Streams = tuple[int | None, int | None, int | None]


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    environment: Mapping[str, str]
    before_exec: Callable[[], None]
    if_abandoned: Callable[[], None]  # cleans up in the launcher's stead
    streams: Streams = (None, None, None)
    if_left_running: Callable[[list[int]], None] = lambda _pids: None  # hears of those that outlive the first process

    def popen(self, **options: Any) -> "subprocess.Popen[bytes]":
        streams = dict(zip(("stdin", "stdout", "stderr"), self.streams, strict=True))
        return subprocess.Popen(self.command, env=self.environment, **{**streams, **options})


class Reaper:
    """The launcher's handle. `fileno` becomes readable once all of the job's processes are gone.

    The reaper inherits the launcher's signal handlers, which must not raise.
    """

    def __init__(self, job: Job) -> None:
        try:
            os.getcwd()
        except FileNotFoundError:  # torch cannot even be imported there
            raise MisuseError("the current folder has been deleted: `cd` to one that exists") from None
        orders, self._orders = os.pipe()
        self._result, result = os.pipe()
        sys.stdout.flush()
        sys.stderr.flush()
        self._pid = os.fork()
        if self._pid == 0:
            os.close(self._orders)
            os.close(self._result)
            _keep(job, orders, result)
        os.close(orders)
        os.close(result)

    def fileno(self) -> int:
        return self._result

    def send(self, number: signal.Signals) -> None:
        """Signal the job's first process."""
        with contextlib.suppress(BrokenPipeError):
            os.write(self._orders, bytes([number]))

    def kill_orphans(self) -> None:
        """End the processes that the reaper has adopted, and leave the job's first one, which is its oldest child."""
        deadline = time.monotonic() + _ORPHAN_PATIENCE_SECONDS
        with contextlib.suppress(psutil.Error):
            reaper = psutil.Process(self._pid)
            while time.monotonic() < deadline and len(children := reaper.children()) > 1:
                children.sort(key=lambda child: (child.create_time(), child.pid))
                kill(children[1:])  # their own children are adopted in turn
                time.sleep(_POLL_SECONDS)

    def wait(self) -> int:
        """The job's exit code."""
        with os.fdopen(self._result, "rb") as pipe:
            result = pipe.read().decode(errors="replace")
        os.waitpid(self._pid, 0)
        os.close(self._orders)
        try:
            return int(result or -signal.SIGKILL)
        except ValueError:
            raise MisuseError(f"cannot start the job: {result}") from None


def _keep(job: Job, orders: int, result: int) -> NoReturn:
    try:
        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

        def prepare() -> None:
            prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
            job.before_exec()

        try:
            first = job.popen(preexec_fn=prepare, close_fds=False)
        except (OSError, subprocess.SubprocessError) as error:
            os.write(result, str(error).encode(errors="replace"))
        else:
            exit_code = _follow(first.pid, orders)
            if left_running := _kill_descendants():
                job.if_left_running(left_running)
            if exit_code is None:
                job.if_abandoned()
            else:
                os.write(result, str(exit_code).encode())
    finally:
        os._exit(0)


def _follow(first_pid: int, orders: int) -> int | None:
    """The first process's exit code, or None if the launcher has gone."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == first_pid:
            return os.waitstatus_to_exitcode(status)
        if not pid and select.select([orders], [], [], _POLL_SECONDS)[0]:
            order = os.read(orders, 1)
            if not order:
                return None
            os.kill(first_pid, order[0])


def _kill_descendants() -> list[int]:
    killed = []
    with contextlib.suppress(ChildProcessError):  # none is left
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                killed += kill(psutil.Process().children(recursive=True))
                os.waitpid(-1, 0)
    return killed
