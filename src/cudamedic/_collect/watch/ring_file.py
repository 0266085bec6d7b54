"""A file in memory for the job's rings of labels and indices. It outlives a process that a dead context has aborted."""

import dataclasses
import json
import os
from pathlib import Path

from ..._core.facts import Assertion, Process, index_ring, restore


class RingFile:
    def __init__(self) -> None:
        self._file = os.memfd_create("cudamedic-rings") if hasattr(os, "memfd_create") else None
        self.path = "" if self._file is None else f"/proc/{os.getpid()}/fd/{self._file}"

    def publish(self, folder: Path) -> None:
        """Leaves each process's first bad value beside its facts, where whoever reports for the node finds it."""
        if self._file is None:
            return
        offsets = range(0, os.fstat(self._file).st_size - index_ring.RING_BYTES + 1, index_ring.RING_BYTES)
        rings = (os.pread(self._file, index_ring.RING_BYTES, offset) for offset in offsets)
        found = [breach for ring in rings for breach in index_ring.breaches(ring)]
        for pid, breach in {b.check.pid: b for b in sorted(found, key=lambda b: -b.check.number)}.items():
            draft = folder / f"{pid}.breach.new"
            draft.write_text(json.dumps(dataclasses.asdict(index_ring.as_assertion(breach))))
            draft.replace(folder / f"{pid}.breach")

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)


def with_breach(process: Process, folder: Path) -> Process:
    """For a process that died before it could look at its own rings."""
    file = folder / f"{process.pid}.breach"
    if process.has_ended or process.assertion or not file.exists():
        return process
    return dataclasses.replace(process, assertion=restore(Assertion, json.loads(file.read_text())))
