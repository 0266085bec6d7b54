"""Tells when a job must be killed so that this machine does not run out of RAM, whatever in the job takes it.

Blind spots: a job can outrun it between two looks, and a process that has left the launcher's tree is not counted.
"""

import contextlib
import math
import sys
import time
from pathlib import Path

import psutil

from ..._core.hardware import host_memory
from ..._core.hardware.host_memory import Pool
from ..._core.sizes import GIB, format_size
from ..system import whole_machine

_SHORTEST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 0.1
_FASTEST_BYTES_PER_SECOND = 20 * GIB  # of many threads that fill fresh pages


class Watchdog:
    """The job is all of this process's descendants."""

    def __init__(self, root: Path = host_memory.ROOT) -> None:
        self._root = root
        self._limit_bytes = host_memory.chosen_limit_bytes()
        self._first_files_bytes = host_memory.in_memory_files_bytes(root)
        self._next_look = 0.0
        self.pause_seconds = _LONGEST_PAUSE_SECONDS  # until it should be asked again

    def shortage(self) -> str:
        """Why the job must be killed now, or nothing."""
        started = time.monotonic()
        if started < self._next_look or self._limit_bytes == math.inf:
            return ""
        pools = list(host_memory.pools(self._root)) or [whole_machine()]
        spare_bytes: float = min(pool.available_bytes - pool.reserve_bytes for pool in pools)
        if spare_bytes < 0 or self._limit_bytes is not None:  # only then, since it reads every process of the machine
            held_bytes, room = self._measure(pools)
            if room.spare_bytes < 0:
                return f"the job was stopped when it held {format_size(held_bytes)} of host memory: {room.bound}"
            spare_bytes = room.spare_bytes
        safe_seconds = min(spare_bytes / _FASTEST_BYTES_PER_SECOND, _LONGEST_PAUSE_SECONDS)
        self.pause_seconds = max(safe_seconds, _SHORTEST_PAUSE_SECONDS, time.monotonic() - started)
        self._next_look = started + self.pause_seconds
        return ""

    def _measure(self, pools: list[Pool]) -> tuple[int, host_memory.Room]:
        family = psutil.Process().children(recursive=True)
        # What the job writes to a temporary folder that is in RAM belongs to none of its processes.
        files_bytes = max(host_memory.in_memory_files_bytes(self._root) - self._first_files_bytes, 0)
        for divides_shared_pages in (False, True):
            held_bytes = sum(_held_by(process, divides_shared_pages) for process in family)
            room = host_memory.room([], held_bytes, self._limit_bytes)
            if room.spare_bytes >= 0:
                held_bytes = max(held_bytes, files_bytes)
                room = min(room, host_memory.room(pools, held_bytes, None))
            if room.spare_bytes >= 0:
                break
        return held_bytes, room


def _held_by(process: psutil.Process, divides_shared_pages: bool) -> int:
    if sys.platform == "linux":
        return host_memory.share_of(process.pid) if divides_shared_pages else host_memory.held_by(process.pid)
    with contextlib.suppress(psutil.Error):
        return process.memory_info().rss
    return 0
