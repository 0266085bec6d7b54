"""Tells how long a process has shown no sign of progress, and where its threads are then.

Progress is a main thread that is somewhere else, an optimizer's step, a checked kernel, or an allocation on a GPU. One
very long call looks the same as a hang.
"""

import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

from ..._core.facts.watching import Wait
from ..._core.tracebacks import is_ours, runs_library
from ..probe import frames, threads
from ..probe.work_meter import Meter

_MAX_THREADS = 32
_MAX_GAP_SECONDS = 2.0  # a longer one means that the process was suspended
# These only pass a call on, as the closures of decorators do.
_PLUMBING = [("torch.nn.modules.module", f"Module.{name}") for name in ("_call_impl", "_wrapped_call_impl")]
_PLUMBING += [("threading", f"Thread.{name}") for name in ("_bootstrap", "_bootstrap_inner")]


class StallTimer:
    def __init__(self, stall_seconds: float, meter: Meter, count_allocations: Callable[[], int]) -> None:
        self._suspicious_seconds = stall_seconds / 2
        self._meter = meter
        self._count_allocations = count_allocations
        self._position: object = None
        self._counters: object = None
        self._allocations: int | None = None
        self._was_elsewhere = False
        self._time = time.monotonic()
        self._still_seconds = 0.0

    def take(self) -> tuple[float, tuple[Wait, ...]]:
        earlier, self._time = self._time, time.monotonic()
        self._still_seconds += min(self._time - earlier, _MAX_GAP_SECONDS)
        position = threads.main_stack()
        counters = self._meter.steps, self._meter.operators
        # A loop that polls is now and then caught between two waits, so it takes two readings to count as moving.
        has_moved = position != self._position and self._was_elsewhere
        self._was_elsewhere = position != self._position
        if has_moved or counters != self._counters or (self._is_suspicious and self._has_allocated()):
            self._position, self._counters, self._still_seconds, self._allocations = position, counters, 0.0, None
        return self._still_seconds, _waits() if self._is_suspicious else ()

    @property
    def _is_suspicious(self) -> bool:
        return self._still_seconds >= self._suspicious_seconds

    def _has_allocated(self) -> bool:
        """Asked only when all else is still, since it takes the allocator's lock."""
        earlier, self._allocations = self._allocations, self._count_allocations()
        return earlier is not None and earlier != self._allocations


def _waits() -> tuple[Wait, ...]:
    running = sys._current_frames()
    threads = [thread for thread in threading.enumerate() if thread.ident in running][:_MAX_THREADS]
    return tuple(_wait(thread.name, running[thread.ident or 0]) for thread in threads)


def _wait(name: str, innermost: FrameType) -> Wait:
    stack = [frame for frame in frames.upwards(innermost) if not is_ours(frame.f_code.co_filename)][::-1]
    own = [at for at, frame in enumerate(stack) if frames.is_users[frame.f_code.co_filename]]
    below = [frame for frame in stack[own[-1] + 1 if own else 0 :] if not frames.is_closure(frame)]
    below = [frame for frame in below if not any(runs_library(frame, *function) for function in _PLUMBING)]
    collective = next((frame for frame in below if frame.f_code.co_filename.endswith("distributed_c10d.py")), None)
    called = collective or next(iter(below if own else below[::-1]), None)
    call = f"{called.f_globals.get('__name__')}.{called.f_code.co_name}" if called else ""
    places = frames.user_places((frame, frame.f_lineno) for frame in stack)
    return Wait(name, places, call.replace(".distributed_c10d", ""), collective is not None)
