"""Measures what the job holds on each GPU."""

import dataclasses
import time
from typing import Any

from ...._core.facts import GpuUse, Place
from ...._core.patching import before
from ... import private_torch
from ...virtual_gpu.driver import VirtualDriver
from .. import frames
from ..work_meter import Memory

_FRESH_SECONDS = 0.1


def allocator_bytes(cuda_index: int) -> tuple[int, int, int]:
    """Allocated now, at the peak, and reserved at the peak."""
    stats = private_torch.memory_stats(cuda_index)
    allocated, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
    return allocated["current"], allocated["peak"], reserved["peak"]


class MemoryCounters:
    def __init__(self, driver: VirtualDriver) -> None:
        self._driver = driver
        self._uses: dict[int, GpuUse] = {}
        self._due = 0.0
        self.arithmetic_gpus: set[int] = set()

    def install(self) -> None:
        before(private_torch.bindings, "_cuda_resetPeakMemoryStats", lambda _cuda_index: self.refresh())

    def __contains__(self, cuda_index: int) -> bool:
        return cuda_index in self._uses

    def note_first_use(self, cuda_index: int, place: Place | None) -> None:
        self._uses.setdefault(cuda_index, GpuUse(self._driver.visible()[cuda_index], cuda_index, 0, 0, 0, place))

    def uses(self) -> tuple[GpuUse, ...]:
        return tuple(self._uses.values())

    def refresh_if_due(self) -> None:
        """For a process that is killed. One that ends is measured once more."""
        if time.monotonic() > self._due:
            self.refresh()
            self._due = time.monotonic() + _FRESH_SECONDS

    def refresh(self) -> Memory:
        allocated_bytes, transient_bytes, spare = 0, 0, []
        for index in range(len(self._driver.visible())):
            usage = self._driver.usage(index)
            if usage.context_bytes:
                self.note_first_use(index, frames.here() if index not in self else None)
                now, peak, reserved = allocator_bytes(index)
                self._raise(index, peak_allocated_bytes=peak, peak_reserved_bytes=reserved)
                self._raise(index, context_bytes=usage.context_bytes, does_arithmetic=index in self.arithmetic_gpus)
                self._raise(index, nccl_bytes=usage.nccl_bytes, nccl_high_bytes=usage.nccl_high_bytes)
                allocated_bytes, transient_bytes = allocated_bytes + now, max(transient_bytes, peak - now)
                spare.append(usage.capacity_bytes - usage.others_bytes - usage.context_bytes - usage.nccl_bytes - peak)
        return Memory(allocated_bytes, min(spare, default=0), transient_bytes)

    def _raise(self, cuda_index: int, **figures: Any) -> None:
        use = self._uses[cuda_index]
        self._uses[cuda_index] = dataclasses.replace(use, **{k: max(v, getattr(use, k)) for k, v in figures.items()})

    def update(self, cuda_index: int, fields: dict[str, Any]) -> None:
        self.note_first_use(cuda_index, None)
        self._uses[cuda_index] = dataclasses.replace(self._uses[cuda_index], **fields)
