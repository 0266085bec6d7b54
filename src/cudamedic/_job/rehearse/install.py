"""Starts the probe in one process. It waits for the job to import torch."""

import atexit
import builtins
import contextlib
import dataclasses
import gc
import json
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..._core.facts import Failure, Limit, ProbeSettings, restore
from ..._core.facts.faults import NonFinite
from ..._core.facts.limits import LimitKind
from ..._core.facts.trials import PIPES_VARIABLE, TRIAL_VARIABLE, TrialSettings
from ..._core.import_hooks import when_imported
from .. import extensions, selftest
from ..integrations import flash_attn
from ..operators.support import CUDA_BUILD_ADVICE, why_no_cuda, why_too_old, why_unsupported
from ..probe.failures import held_tracebacks
from ..probe.failures.capture import Failures
from ..probe.frames import Position
from ..probe.loops.hook_calls import HOOKS
from ..probe.loops.hooks import Hooks
from ..probe.loops.iterators import LibraryLoop
from ..probe.loops.rewrite import follow_loops
from ..probe.recorder import Recorder
from ..probe.work_meter import Meter
from . import lone_rank
from .run_script import ScriptRunner

if TYPE_CHECKING:
    from ..fast_forward.install import FastForward
    from .listener import RehearsalListener


def install(settings: str) -> None:
    _Probe(restore(ProbeSettings, json.loads(settings))).install()


def _skip_last_collection() -> None:
    """Nothing that it could do would be kept. But nanobind, which Triton 3.9 uses, would list its types as leaks."""
    if not any(metaclass.__module__ == "nanobind" for metaclass in type.__subclasses__(type)):
        gc.freeze()


class _Probe:
    def __init__(self, settings: ProbeSettings) -> None:
        self._settings = settings
        self._recorder = Recorder(settings.folder)
        self._meter = Meter()
        self._listener: RehearsalListener | None = None
        self._failures = Failures(self._recorder, self._meter)
        self._hooks = Hooks(self._meter, self._failures.swallowed)
        self._finish_scan: Callable[[], None] = lambda: None
        self._entry = ScriptRunner(self._failures.record, self._end)

    def install(self) -> None:
        setattr(builtins, HOOKS, self._hooks)
        self._recorder.log_crashes()
        if self._settings.world_size:
            lone_rank.install(self._settings.world_size, len(self._settings.gpus))
        if not self._settings.is_this_machine:
            flash_attn.offer()
        self._entry.on_limit = self._recorder.record_limit
        held_tracebacks.install(self._settings)
        self._entry.install()
        when_imported("torch", self._watch)
        when_imported("torch._dynamo", lambda _module: None)  # optimizers import it, and so it loads sooner
        if not self._settings.writes_are_real:
            atexit.register(_skip_last_collection)
        if pipes := os.environ.pop(PIPES_VARIABLE, None):
            from .fit_trial.fork_server import Server

            self._entry.start_main = Server(pipes, self._recorder.end, self._begin_forked_trial).start
        elif TRIAL_VARIABLE in os.environ:
            self._begin_trial(restore(TrialSettings, json.loads(os.environ[TRIAL_VARIABLE])))

    def _begin_forked_trial(self, settings: TrialSettings) -> None:
        os.environ[TRIAL_VARIABLE] = json.dumps(dataclasses.asdict(settings))  # for the processes that it starts
        self._meter.started, self._meter.first_pid = time.monotonic(), os.getpid()
        when_imported("torch", self._describe_torch)
        self._begin_trial(settings)

    def _begin_trial(self, settings: TrialSettings) -> None:
        from .fit_trial import trial

        trial.begin(settings, self._settings.folder, self._entry, self._hooks)
        self._meter.seeks_worst, self._meter.is_traced = settings.seeks_worst, settings.is_traced
        if settings.is_quick:
            when_imported("torch", self._skip_heavy_values)
        if settings.extreme_lines:
            when_imported("torch", lambda _torch: self._set_sizes_to_extreme(settings))
        if settings.is_traced:
            from .fix_trial import FixTracer

            tracer = FixTracer(self._recorder, self._hooks, settings)
            tracer.install(self._entry)
            when_imported("torch", lambda _torch: tracer.attach(self._listener) if self._listener else None)

    def _skip_heavy_values(self, _torch: Any) -> None:
        if self._listener is not None and (budget := self._listener.executor.budget):
            budget.is_small_job = False

    def _set_sizes_to_extreme(self, settings: TrialSettings) -> None:
        if self._listener is not None and (skipper := getattr(self._listener.executor, "skipper", None)):
            skipper.sizes.set_to_extreme(settings.extreme_lines, is_largest=settings.is_largest)
            self._meter.has_more_to_meet = lambda: bool(skipper.sizes.unmet)

    def _describe_torch(self, torch: Any) -> Limit | None:
        self._recorder.record(torch_version=str(torch.__version__))
        self._recorder.start_heartbeat()
        limit = self._limit_of(torch)
        if limit:
            self._recorder.record_limit(limit.kind, limit.name)
        return limit

    def _limit_of(self, torch: Any) -> Limit | None:
        if why_on_cpu := self._settings.no_driver or why_no_cuda(torch):
            if self._settings.needs_virtual_gpus:
                return Limit(
                    LimitKind.UNUSABLE_TORCH,
                    f"{why_on_cpu}, and `fit`, `plan` and `--world-size` need it: {CUDA_BUILD_ADVICE}",
                )
            refusal = why_too_old(torch)
            return (
                Limit(LimitKind.UNUSABLE_TORCH, f"{why_on_cpu}, and {refusal}")
                if refusal
                else Limit(LimitKind.SENT_TO_CPU, why_on_cpu)
            )
        if refusal := why_unsupported(torch) or selftest.judge(torch).refusal:
            return Limit(LimitKind.UNUSABLE_TORCH, refusal)
        note = selftest.judge(torch).note
        return Limit(LimitKind.UNTRIED_TORCH, note) if note else None

    def _watch(self, torch: Any) -> None:
        limit = self._describe_torch(torch)
        if limit and limit.kind == LimitKind.UNUSABLE_TORCH:
            if self._settings.needs_virtual_gpus or self._settings.no_driver:  # it might take a real GPU
                self._recorder.exit(1)
            return
        from ..private_torch import ExceptionWrapper

        if limit and limit.kind == LimitKind.SENT_TO_CPU:
            from .cpu_listener import CpuListener

            self._listener = CpuListener(self._settings, self._recorder, self._hooks.loops)
        else:
            from .gpu_listener import GpuListener

            self._listener = GpuListener(self._settings, self._recorder, self._hooks.loops)
        self._install_listener(self._listener)
        self._failures.follow_wrapped_exceptions(ExceptionWrapper)

    def _install_listener(self, listener: "RehearsalListener") -> None:
        from ..fast_forward.install import FastForward, meets_tracked_counter
        from ..probe import events

        fast_forward = FastForward(self._settings, self._recorder, self._hooks, listener.loaders)
        events.executor_made.append(
            lambda: fast_forward.install_gears(listener.executor, listener.recorders, listener.activity)
        )
        listener.install()
        fast_forward.install()
        listener.activity.after_model.append(fast_forward.counter.note_call)
        extensions.executor, extensions.follow_loops = listener.executor, self._follow_loops
        extensions.fast_forwards = self._settings.fast_forwards
        self._hooks.made = listener.origins.made
        if not self._settings.only_measures:
            self._install_scanner(listener, fast_forward)

        def inspect(error: BaseException, positions: list[Position], failure: Failure) -> Failure:
            is_traced = self._hooks.tracker is not None and type(error).__module__ == "torch._dynamo.exc"
            failure = dataclasses.replace(failure, met_tracked_counter=is_traced or meets_tracked_counter(positions))
            return listener.inspect(error, positions, failure)

        self._failures.inspect = inspect

    def _install_scanner(self, listener: "RehearsalListener", fast_forward: "FastForward") -> None:
        from ..probe import events
        from ..probe.failures import ctc
        from ..scan.install import Gears, Scanner

        def follow_non_finite() -> None:
            listener.non_finites.expect_bad_input()
            if fast_forward.gear and fast_forward.gear.is_on:
                fast_forward.gear.rehearse(is_new=True)

        def room() -> float:
            capacity_bytes = min(gpu.capacity_bytes for gpu in self._settings.gpus)
            return capacity_bytes / max(capacity_bytes - self._meter.read_memory().spare_bytes, 1)

        def has_stepped() -> bool:
            return fast_forward.counter.optimizer_steps > 0

        gears = Gears(fast_forward.is_warm, fast_forward.seconds_to_spare, has_stepped, follow_non_finite, room)
        scanner = Scanner(self._settings, self._recorder, self._hooks.loops, listener.loaders, gears)
        scanner.install()
        events.rule_broken.append(scanner.blame.note_violation)
        self._finish_scan = scanner.finish
        fast_forward.before_stopping = scanner.finish

        def note_impossible_target(source: NonFinite, lengths: list[int], row: int) -> None:
            scanner.blame.note_long_target(lengths, row)
            listener.non_finites.record_loss(source)

        ctc.install(listener.executor.unknowns, note_impossible_target)

    def _follow_loops(self, method: Any, *, length: Any = None, has_stopped_early: Any = None) -> None:
        with contextlib.suppress(OSError, TypeError):  # this release has no such method, or came without its source
            for line in follow_loops(method):
                self._hooks.loops.in_libraries[line] = LibraryLoop(length, has_stopped_early)

    def _end(self) -> None:
        self._failures.record_swallowed()
        facts = self._recorder.facts
        if self._meter.is_measuring and not facts.has_ended:
            self._recorder.record(needs_are_complete=facts.failure is None)
        self._finish_scan()
        if facts.died_of_memory:
            self._recorder.exit(1)
        self._recorder.end()
