"""Drives a job's fork server, so that many trials share one import. `fork_server.py` is the other end."""

import contextlib
import dataclasses
import json
import os
import signal
import struct
import subprocess

from ..._core.facts.run import Ending
from ..._core.facts.trials import PIPES_VARIABLE, TrialSettings
from .job_setup import JobSetup
from .reaper import Reaper
from .supervisor import supervise
from .target import Target

_REPLY = struct.Struct("i")
_LOST = -int(signal.SIGKILL)  # stands for a reply that never came


class ForkServer:
    """While it is being supervised it stands for the current trial, and before the first for the imports."""

    def __init__(self, setup: JobSetup, target: Target) -> None:
        orders, self._orders = os.pipe()
        self._replies, replies = os.pipe()
        for end in (orders, replies):
            os.set_inheritable(end, True)
        variables = {PIPES_VARIABLE: f"{orders},{replies}"}
        self._reaper = Reaper(setup.job(target, (subprocess.DEVNULL, None, None), trial_variables=variables))
        os.close(orders)
        os.close(replies)
        self._trial_pid: int | None = None
        self.is_alive = True

    def fileno(self) -> int:
        return self._replies

    def send(self, number: signal.Signals) -> None:
        if self._trial_pid is None:
            self._reaper.send(number)
        else:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._trial_pid, number)

    def wait(self) -> int:
        reply = os.read(self._replies, _REPLY.size)
        self.is_alive = bool(reply)
        return _REPLY.unpack(reply)[0] if reply else _LOST

    def run(
        self, target: Target, settings: TrialSettings, time_limit: float, interruptions: list[float], *, is_silent: bool
    ) -> Ending:
        order = {"command": target.command, "settings": dataclasses.asdict(settings), "is_silent": is_silent}
        with contextlib.suppress(BrokenPipeError), open(self._orders, "wb", closefd=False) as orders:
            orders.write(json.dumps(order).encode() + b"\n")
        pid = self.wait()
        self._trial_pid = pid if self.is_alive else None
        ending = supervise(self, time_limit, interruptions)
        self._trial_pid = None
        self._reaper.kill_orphans()
        return ending

    def close(self) -> None:
        self._reaper.send(signal.SIGKILL)
        self._reaper.wait()
        os.close(self._orders)
        os.close(self._replies)
