"""Looks at the place where a job has just run. Off Linux it sees nothing."""

import contextlib
import select
import sys
from collections.abc import Iterable
from pathlib import Path

from .._facts.surroundings import Surroundings

_LEFT_RUNNING = "left-running"


def note_left_running(scratch: Path, pids: Iterable[int]) -> None:
    with contextlib.suppress(OSError):  # the disk is full, which is reported
        (scratch / _LEFT_RUNNING).write_text(" ".join(map(str, pids)))


def survey(scratch: Path) -> Surroundings:
    left_running = scratch / _LEFT_RUNNING
    return Surroundings(
        address_space_bytes(),
        _output_was_closed(),
        tuple(map(int, left_running.read_text().split())) if left_running.exists() else (),
        any(scratch.glob("driver-*/ledger.refused")),
    )


def address_space_bytes() -> int | None:
    if sys.platform != "linux":
        return None
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=None)


def _output_was_closed() -> bool:
    if sys.platform != "linux":
        return False
    outputs = select.poll()
    for descriptor in (1, 2):
        outputs.register(descriptor, select.POLLERR | select.POLLHUP)
    return bool(outputs.poll(0))
