"""Measures how long a step of the rehearsal takes, from which the time left is told."""

import time
import weakref
from collections import deque

from .loops.iterators import Loop, Site

_READINGS = 20  # one with each heartbeat
_RUNS = 4


class RehearsalPace:
    def __init__(self) -> None:
        self._readings: deque[tuple[float, int]] = deque(maxlen=_READINGS)
        self._seconds_a_step = 0.0
        self._jumping: weakref.WeakSet[Loop] = weakref.WeakSet()
        self._first_jumps: dict[Site, deque[tuple[float, int]]] = {}  # of the latest runs of each loop

    def note_jump(self, loop: Loop, steps: int) -> None:
        """`steps` counts those that were jumped over too."""
        if loop not in self._jumping:
            self._jumping.add(loop)
            self._first_jumps.setdefault(loop.site, deque(maxlen=_RUNS)).append((time.monotonic(), steps))

    def seconds_a_step(self, steps_run: int) -> float:
        """0 if it is not known. A loop that has jumped in each of its latest runs is taken to go on doing so."""
        now = time.monotonic()
        self._readings.append((now, steps_run))
        then, earlier = self._readings[0]
        if steps_run > earlier:  # it takes none while its data are scanned
            self._seconds_a_step = (now - then) / (steps_run - earlier)
        for runs in list(self._first_jumps.values()):
            (began, first), (latest, last) = runs[0], runs[-1]
            if last > first and now - latest < 2 * (latest - began) / (len(runs) - 1):
                return (latest - began) / (last - first)
        return self._seconds_a_step
