"""Waits for a job, and stops it at the time limit, when the user does, or before this machine runs out of RAM."""

import contextlib
import math
import select
import signal
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from ..._core.facts.run import Ending
from .host_problems import job_waits_for_input
from .watchdog import Watchdog

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)  # on Windows, SIGTERM cannot be caught
# After Ctrl-C the job has heard the terminal's signal already, unless it was sent to the launcher alone.
_FORWARD_AFTER_SECONDS = 0.5
_KILL_AFTER_SECONDS = 2.5
_SIGNAL_DELAY_SECONDS = 0.2  # the job may hear Ctrl-C before we do


class Running(Protocol):
    """A job under way. `fileno` becomes readable when it has ended, and `wait` then gives its exit code."""

    def fileno(self) -> int: ...
    def send(self, number: signal.Signals) -> None: ...
    def wait(self) -> int: ...


class Relay(Protocol):
    """Carries the job's output to the terminal."""

    def fileno(self) -> int: ...
    def forward(self) -> None: ...


@contextlib.contextmanager
def catching_stop_signals() -> Iterator[list[float]]:
    """Yields the times at which the user asked to stop. Nothing is raised, so cleaning up cannot be cut short."""
    times: list[float] = []
    heard = [number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    earlier = {number: signal.signal(number, lambda *_: times.append(time.monotonic())) for number in heard}
    try:
        yield times
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def supervise(
    job: Running,
    time_limit: float,
    interruptions: list[float],
    relay: Relay | None = None,
    tick: Callable[[], None] = lambda: None,
) -> Ending:
    started = time.monotonic()
    timed_out_at: float | None = None
    watchdog, shortage, killed_at = Watchdog(), "", math.inf
    has_forwarded = waited_for_input = False
    watched = [job.fileno(), *([relay.fileno()] if relay else [])]
    while job.fileno() not in (ready := select.select(watched, [], [], watchdog.pause_seconds)[0]):
        if not shortage and (shortage := watchdog.shortage()):
            killed_at = time.monotonic()
            job.send(_KILL)
        if relay and ready:
            relay.forward()
        tick()
        now = time.monotonic()
        if timed_out_at is None and not interruptions and now - started > time_limit:
            timed_out_at = now - _FORWARD_AFTER_SECONDS
            waited_for_input = job_waits_for_input()
        if (asked_at := timed_out_at or next(iter(interruptions), None)) is None:
            continue
        if now - asked_at > _KILL_AFTER_SECONDS or len(interruptions) > 1:
            job.send(_KILL)
        elif now - asked_at >= _FORWARD_AFTER_SECONDS and not has_forwarded:
            has_forwarded = True
            job.send(signal.SIGINT if timed_out_at is None else signal.SIGTERM)
    exit_code = job.wait()
    while relay and select.select([relay], [], [], 0)[0]:
        relay.forward()
    now = time.monotonic()
    stopped_at = min([*interruptions, timed_out_at or math.inf, killed_at]) - _SIGNAL_DELAY_SECONDS
    stop_time = time.time() + stopped_at - now
    return Ending(
        exit_code,
        now - started,
        was_interrupted=bool(interruptions),
        timed_out=timed_out_at is not None,
        stop_time=stop_time,
        waited_for_input=waited_for_input,
        host_shortage=shortage,
    )
