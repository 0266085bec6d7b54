"""Looks at the place where a job has just run. Off Linux it sees nothing."""

import contextlib
import os
import platform
import select
import sys
from collections.abc import Iterable
from pathlib import Path

import psutil

from ..._core.facts.host_problems import HostProblems
from ..system import read_text

_LEFT_RUNNING = "left-running"
# How /proc/PID/syscall begins in `read(0, ...)`, and in readline's `select(1, ...)` or `pselect6(1, ...)`.
_READS_OF_INPUT = {"x86_64": ("0 0x0 ", "23 0x1 ", "270 0x1 "), "aarch64": ("63 0x0 ", "72 0x1 ")}


def note_left_running(scratch: Path, pids: Iterable[int]) -> None:
    with contextlib.suppress(OSError):  # the disk is full, which is reported
        (scratch / _LEFT_RUNNING).write_text(" ".join(map(str, pids)))


def survey(scratch: Path, facts: Path) -> HostProblems:
    start_failure = facts / "start-failure"
    return HostProblems(
        address_space_bytes(),
        _output_was_closed(),
        tuple(map(int, read_text(scratch / _LEFT_RUNNING).split())),
        any(scratch.glob("driver-*/ledger.refused")),
        start_failure.read_text("utf-8", "replace") if start_failure.exists() else "",
        _lowest_limit("RLIMIT_CPU"),
    )


def job_waits_for_input() -> bool:
    """Whether the main thread of one of the job's processes is blocked on the standard input that it got from us."""
    reads = _READS_OF_INPUT.get(platform.machine(), ())
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(OSError):
            is_reading = Path(f"/proc/{child.pid}/syscall").read_text().startswith(reads)
            if is_reading and os.path.samestat(os.stat(f"/proc/{child.pid}/fd/0"), os.fstat(0)):
                return True
    return False


def address_space_bytes() -> int | None:
    return _lowest_limit("RLIMIT_AS", "RLIMIT_DATA")


def _lowest_limit(*kinds: str) -> int | None:
    if sys.platform != "linux":
        return None
    import resource

    limits = (resource.getrlimit(getattr(resource, kind))[0] for kind in kinds)
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=None)


def _output_was_closed() -> bool:
    if sys.platform != "linux":
        return False
    outputs = select.poll()
    for descriptor in (1, 2):
        outputs.register(descriptor, select.POLLERR | select.POLLHUP)
    return bool(outputs.poll(0))
