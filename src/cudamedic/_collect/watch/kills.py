"""Finds out which signal killed a process of the job, and whether the kernel sent it for lack of RAM."""

import re
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..._core.facts import Process
from ..._core.facts.watching import HostKill
from ..machine.host import read_host
from ..system import read_text

# In the words of torchrun, `mp.spawn` and the DataLoader.
_TOLD = re.compile(
    r"(?s)Root Cause.*?Signal \d+ \((SIG\w+)\)|terminated with signal (SIG\w+)|is killed by signal: (Killed)"
)
# A loader that loses a worker while it takes a batch from it fails before it learns of the signal.
_LOST_WORKER = re.compile(r"DataLoader worker .* exited unexpectedly|in rebuild_storage_fd")
_SHELL_CODES = range(129, 160)


class Counts(NamedTuple):
    in_group: int
    on_machine: int


def count(root: Path = Path("/")) -> Counts:
    """Slurm keeps its limit on a group above the task's, but a kill is counted in the victim's own group."""
    groups = re.findall(r"^\d+:(memory|):/(.*)", read_text(root / "proc/self/cgroup"), re.MULTILINE)
    folders = ((root / "sys/fs/cgroup" / kind / group, kind) for kind, group in groups)
    files = (folder / ("memory.oom_control" if kind else "memory.events") for folder, kind in folders)
    return Counts(sum(map(_kills, files)), _kills(root / "proc/vmstat"))


def _kills(file: Path) -> int:
    match = re.search(r"^oom_kill (\d+)", read_text(file), re.MULTILINE)
    return int(match[1]) if match else 0


def since(before: Counts, root: Path = Path("/")) -> HostKill | None:
    now = count(root)
    if now.in_group <= before.in_group and now.on_machine <= before.on_machine:
        return None
    return HostKill(now.in_group > before.in_group, read_host({}, root).memory_limit_bytes)


def fatal_signal(exit_code: int, processes: Sequence[Process], kill: HostKill | None) -> int:
    """0 if none is known."""
    if exit_code <= 0:
        return -exit_code
    messages = (process.failure.message for process in processes if process.failure)
    if told := next(filter(None, map(_TOLD.search, messages)), None):
        return int(getattr(signal, told[1] or told[2] or "SIGKILL", 0))
    has_vanished = any(not process.has_ended for process in processes)
    tracebacks = (process.failure.printed for process in processes if process.failure)
    if kill and has_vanished and any(map(_LOST_WORKER.search, tracebacks)):
        return int(signal.SIGKILL)
    return exit_code - 128 if exit_code in _SHELL_CODES and has_vanished else 0
