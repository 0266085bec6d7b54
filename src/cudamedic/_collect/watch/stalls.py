"""Notices that every process of a job has stopped making progress. It never stops the job."""

import contextlib
import os
import re
import signal
import time
from pathlib import Path

import psutil

from ..._core.facts import Process
from ..._core.facts.watching import STACKS_FILE, Standstill, Wait, Waiter
from ..._core.source import syntax
from ..launch import gather

_MAX_GAP_SECONDS = 5.0  # a longer one means that we were suspended, and the job with us
_ANSWER_SECONDS = 0.3
_FRAME = re.compile(r'^  File "(.+)", line (\d+) in (.*)', re.MULTILINE)


class Stalls:
    def __init__(self, folder: Path, limit_seconds: float) -> None:
        self._folder = folder
        self._limit_seconds = limit_seconds
        self._time = time.monotonic()
        self._silences: dict[int, tuple[int, float]] = {}  # by pid: its file's last change, and the time since
        self._waiters: tuple[Waiter, ...] = ()
        self._still_seconds = 0.0

    @property
    def standstill(self) -> Standstill | None:
        return Standstill(self._still_seconds, self._waiters) if self._waiters else None

    def has_just_stalled(self) -> bool:
        earlier, self._time = self._time, time.monotonic()
        gap_seconds = min(self._time - earlier, _MAX_GAP_SECONDS)
        running = [p for p in gather.read_processes(self._folder) if p.watched and not p.has_ended and _is_alive(p.pid)]
        self._silences = {process.pid: self._silence(process.pid, gap_seconds) for process in running}
        still_seconds = min(map(self._stillness, running), default=0.0)
        if still_seconds < self._limit_seconds:
            # The ranks of a stalled job die one by one, and the launcher wakes. That is no recovery.
            if {waiter.pid for waiter in self._waiters if not waiter.is_loader_worker} <= self._silences.keys():
                self._waiters = () if any(p.failure is None for p in running) else self._waiters
            return False
        self._still_seconds = still_seconds
        if self._waiters and {waiter.pid for waiter in self._waiters} >= self._silences.keys():
            return False
        self._waiters = tuple(map(self._waiter, sorted(running, key=lambda process: process.pid)))
        return True

    def _silence(self, pid: int, gap_seconds: float) -> tuple[int, float]:
        try:
            changed = (self._folder / f"{pid}.json").stat().st_mtime_ns
        except OSError:
            return 0, 0.0
        last_changed, seconds = self._silences.get(pid, (0, 0.0))
        return changed, seconds + gap_seconds if changed == last_changed else 0.0

    def _stillness(self, process: Process) -> float:
        """A process that has stopped writing is held by native code, unless the disk is full."""
        silence_seconds = self._silences[process.pid][1] if psutil.disk_usage(str(self._folder)).free else 0.0
        return max(process.watched.still_seconds if process.watched else 0.0, silence_seconds)

    def _waiter(self, process: Process) -> Waiter:
        is_silent = self._silences[process.pid][1] >= self._limit_seconds
        waits = process.watched.waits if process.watched and not is_silent else self._ask(process)
        is_worker = bool(process.watched and process.watched.is_loader_worker)
        return Waiter(process.pid, process.rank.number if process.rank else None, is_worker, waits)

    def _ask(self, process: Process) -> tuple[Wait, ...]:
        """`faulthandler` needs no lock of Python's. It lists the main thread last."""
        text = ""
        with contextlib.suppress(OSError, AttributeError), open(self._folder / STACKS_FILE, errors="replace") as stacks:
            stacks.seek(0, os.SEEK_END)
            os.kill(process.pid, signal.SIGURG)
            time.sleep(_ANSWER_SECONDS)
            text = stacks.read()
        waits = []
        for number, thread in enumerate(reversed(text.strip().split("\n\n"))):
            found = [
                (file, int(line), name) for file, line, name in _FRAME.findall(thread) if syntax.is_users_file(file)
            ]
            if found:
                waits.append(Wait(str(number), tuple(syntax.place(*frame) for frame in reversed(found))))
        return tuple(waits) or (Wait("0", (process.place,) if process.place else ()),)


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
