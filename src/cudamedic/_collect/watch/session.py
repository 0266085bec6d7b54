"""Runs one watched job, from the warnings before it to the facts after it. No fault of ours stops the job."""

import contextlib
import dataclasses
import json
import math
import os
import signal
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from ..._core.facts.machine import Driver, Gpu
from ..._core.facts.machine_survey import Survey
from ..._core.facts.run import Ending, Run
from ..._core.facts.watching import WATCH_VARIABLE, RealRun, Standstill, WatchSettings
from ..._core.findings import Finding
from ..launch import gather, signals
from ..launch.target import Target
from . import gpu_choice, kills, node, preflight, ring_file
from .assembling import assemble, look_at_driver
from .stalls import Stalls

_LOOKS_PER_STALL = 10
_MAX_LOOK_SECONDS = 3.0
_GRACE_SECONDS = 1.0  # for the node's other tasks to record how they failed
_SIGNAL_DELAY_SECONDS = 0.2  # the job may hear a signal before we do
_STOP_PATIENCE_SECONDS = 120.0  # a job that lives longer has got over the signal
_STOP_SIGNALS = {getattr(signal, name, None) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU")}


@dataclass(frozen=True)
class WatchOptions:
    is_deep: bool = False
    stall_seconds: float = 0.0
    gpus_to_pick: int = 0


class WatchDisplay(Protocol):
    def picked(self, gpus: Sequence[Gpu]) -> None: ...
    def judge(self, survey: Survey) -> Sequence[Finding]: ...
    def warn(self, findings: Sequence[Finding]) -> None: ...
    def stalled(self, standstill: Standstill) -> None: ...
    def ended(self, run: Run) -> None: ...
    def failed_ourselves(self, what: str, error: Exception) -> None: ...


def watch(target: Target, options: WatchOptions, display: WatchDisplay) -> int:
    """The job's exit code, or the negative of the signal that killed it."""
    session = _Session(target, options, display)
    with session.exits:
        return session.run()


class _Session:
    def __init__(self, target: Target, options: WatchOptions, display: WatchDisplay) -> None:
        self._target = target
        self._options = options
        self._display = display
        self.exits = contextlib.ExitStack()
        self._variables = target.environment(os.environ)
        self._driver = Driver("failed")
        self._node: node.NodeFolder | None = None
        self._stalls: Stalls | None = None
        self._warnings: Sequence[Finding] = ()

    @contextlib.contextmanager
    def _harmless(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if os.environ.get("CUDAMEDIC_DEBUG"):
                raise
            self._display.failed_ourselves(what, error)

    def run(self) -> int:
        with self._harmless("the job runs unwatched"):
            self._prepare()
        with self._harmless("the GPUs were not looked at"):
            self._driver = look_at_driver()
        if self._options.gpus_to_pick:
            self._pick()
        with self._harmless("the GPUs were not looked at"):
            self._warn()
        forwarder = self.exits.enter_context(signals.Forwarder())
        started = time.monotonic()
        job = forwarder.start(self._target.command, self._variables)
        look_seconds = min(self._options.stall_seconds / _LOOKS_PER_STALL, _MAX_LOOK_SECONDS) or math.inf
        while not signals.wait(job, forwarder, look_seconds):
            self._look_for_stall()
        with self._harmless("there is no report"):
            self._report(job.returncode, time.monotonic() - started, forwarder.heard)
        return job.returncode

    def _prepare(self) -> None:
        self._kills_before = kills.count()
        self._rings = self.exits.enter_context(contextlib.closing(ring_file.RingFile()))
        self._node = node.NodeFolder(self._target.command, self._variables)
        self.exits.callback(self._node.close)
        options, folder = self._options, self._node.folder
        self._stalls = Stalls(folder, options.stall_seconds) if options.stall_seconds else None
        settings = WatchSettings(str(folder), self._rings.path, options.is_deep, options.stall_seconds)
        self._variables[WATCH_VARIABLE] = json.dumps(dataclasses.asdict(settings))

    def _pick(self) -> None:
        chosen = gpu_choice.pick(self._options.gpus_to_pick, self._driver.gpus, self._variables)
        topic = f"pick within {self._variables.get('CUDA_VISIBLE_DEVICES')}"
        self._variables["CUDA_VISIBLE_DEVICES"] = self._node.agree(topic, chosen.mask) if self._node else chosen.mask
        if self._speaks(f"say what was picked: {topic}"):
            self._display.picked(gpu_choice.pick(len(chosen.gpus), self._driver.gpus, self._variables).gpus)

    def _warn(self) -> None:
        python = self._target.command[0] if self._target.is_python_program else None
        self._warnings = self._display.judge(preflight.quick_survey(python, self._driver, self._variables))
        if self._speaks(f"warn of {self._variables.get('CUDA_VISIBLE_DEVICES')}"):
            self._display.warn(self._warnings)

    def _speaks(self, duty: str) -> bool:
        return self._node is None or self._node.claims(duty)

    def _look_for_stall(self) -> None:
        stalls, self._stalls = self._stalls, None  # it stays off if it fails
        with self._harmless("stalls are no longer looked for"):
            if stalls and self._node and stalls.has_just_stalled() and stalls.standstill and self._speaks("stalls"):
                self._display.stalled(stalls.standstill)
            self._stalls = stalls

    def _report(self, exit_code: int, seconds: float, heard: list[tuple[int, float]]) -> None:
        """The first task to fail reports for the node, since `srun` may kill the others. Else the last to end does."""
        if self._node is None:
            return
        folder = self._node.folder
        if exit_code:
            self._rings.publish(folder)
        if not ((exit_code or self._node.is_last_out()) and self._node.claims("report")):
            return
        if exit_code and self._node.is_shared:
            time.sleep(_GRACE_SECONDS)
        processes = [ring_file.with_breach(process, folder) for process in gather.read_processes(folder)]
        host_kill = kills.since(self._kills_before)
        fatal_signal = kills.fatal_signal(exit_code, processes, host_kill)
        since = time.time() - _STOP_PATIENCE_SECONDS
        recent = [(number, when) for number, when in heard if number in _STOP_SIGNALS and when > since]
        stop_signal, stop_time = (
            recent[0] if recent else (fatal_signal if fatal_signal in _STOP_SIGNALS else 0, math.inf)
        )
        real = RealRun(
            node.name(self._variables),
            self._options.is_deep,
            stop_signal=stop_signal if exit_code else 0,
            fatal_signal=fatal_signal,
            host_kill=host_kill,
            standstill=self._stalls.standstill if self._stalls and exit_code else None,
            warnings=tuple(f"{finding.headline} ({finding.cause})" for finding in self._warnings),
        )
        ending = Ending(exit_code, seconds, bool(real.stop_signal), stop_time=stop_time - _SIGNAL_DELAY_SECONDS)
        is_starved = any(process.fatal_out_of_memory for process in processes)
        gpus = look_at_driver().gpus if is_starved else self._driver.gpus
        self._display.ended(assemble(processes, ending, real, gpus, gather.read_crash(folder), self._driver.gpus))
