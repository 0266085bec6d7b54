"""Joins the gears to the probe of one process."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

from ..._core import facts
from ..._core.source import syntax
from .. import private_torch
from ..extensions import Executor
from ..probe import events, frames
from ..probe.loops.hooks import Hooks
from ..probe.loops.iterators import Site
from ..probe.loops.loaders import Loaders
from ..probe.progress import StepCounter
from ..probe.recorder import Recorder
from ..probe.tracking.modules import Activity
from .jump.exhaustion import Exhaustion
from .jump.inputs import ModelInputs
from .jump.jumper import Jumper, Jumps
from .jump.levels import ContentsReader
from .jump.picks import Picks
from .jump.rare_values import RareValues
from .jump.stand_ins import is_stand_in
from .jump.streams import Streams
from .jump.tracker import Gauges
from .replay import annotations
from .replay.batches import BatchReuse
from .replay.calls import Replayer
from .replay.deferred_memory import DeferredMemory
from .replay.gear import Gear
from .replay.optimizers import OptimizerReplayer

# In nominal seconds.
_WARM_SECONDS = 12.0  # for a job that replay cannot help
_SECONDS_PER_STEP = 0.001
# Where only memory matters, the job is ended after so much, or after the second if its optimizer has yet to step twice
# since. One that trains is never ended before it has taken two steps in all, however long it accumulates gradients.
_ENOUGH_SECONDS = 8.0
_MORE_THAN_ENOUGH_SECONDS = 60.0
_WARM_STEPS = 32
_SUSPECT_STEPS = 4  # a second rehearsal begins with batches that are each unlike any other, so records are of no use
_MEASURING_CLOCK_SECONDS = 20.0  # a large model's replayed steps take far longer than they count
_FRAMES_THAT_MAY_CHECK_TYPES = 3


class FastForward:
    def __init__(self, settings: facts.ProbeSettings, recorder: Recorder, hooks: Hooks, loaders: Loaders) -> None:
        self._settings = settings
        self._recorder = recorder
        self._hooks = hooks
        self._loaders = loaders
        self._meter = meter = hooks.meter
        self.counter = StepCounter(hooks.loops, loaders)
        self._deferred = DeferredMemory(self._allocated_bytes)
        self.gear: Gear | None = None
        picks = Picks(hooks)
        self.rare_values, self._contents, self._inputs = RareValues(), ContentsReader(), ModelInputs(picks.tails)
        picks.sizes.is_skipped = self._contents.is_skipped
        watchers = self.rare_values, self._contents, self._inputs, picks, Streams(), Exhaustion()
        job = Gauges(meter, loaders, *watchers, self.counter.steps, self._novelties, self._deferred.in_use_bytes)
        self._jumps = Jumps(job, hooks, settings.seconds_allowed, self.is_warm)
        self._batches = BatchReuse(meter, lambda: self._jumps.is_behind or self._jumps.seconds_to_spare() < 0)
        self.before_stopping: Callable[[], None] = lambda: None
        self._gpus: list[int] = []
        self._optimizer_steps_before = 0

    def install_gears(self, executor: Executor, recorders: list[Any], activity: Activity) -> None:
        """Before the rest of the probe subscribes to calls and batches, so that it sees the replayed ones too."""
        if not self._settings.fast_forwards:
            return
        first_step = _SUSPECT_STEPS if self._settings.suspects else 0
        self.gear = gear = Gear(self._meter, executor, self._deferred, first_step)
        replayer = Replayer(self._meter, gear, self._deferred, executor.unknowns, recorders)
        replayer.install()
        self._inputs.install(replayer, activity)
        events.unrehearsed_work.append(gear.rehearse)
        OptimizerReplayer(self._meter, gear, executor.unknowns).install()
        annotations.install(self._meter)
        self.rare_values.install(executor.unknowns)
        self._contents.install(executor.unknowns)
        self._loaders.on_batch.append(self._batches.note_batch)
        self._hooks.loops.follow = lambda loop: Jumper(self._jumps, loop)
        self._jumps.on_endless = self._stop_endless_loop

    def install(self) -> None:
        self.counter.install()
        self.counter.on_step = self._note_step
        self._recorder.collectors.append(self._collect)

    def is_warm(self) -> bool:
        """A job whose time goes outside torch costs few nominal seconds, and is judged once it has none to spare."""
        if (self.gear and self.gear.is_on) or self._meter.seconds > _WARM_SECONDS or self._jumps.is_hurried:
            return True
        return self._meter.whole_steps > _WARM_STEPS and self.seconds_to_spare() < 0

    def seconds_to_spare(self) -> float:
        return self._jumps.seconds_to_spare()

    def _novelties(self) -> int:
        return self.gear.novelties if self.gear else 0

    def _allocated_bytes(self) -> int:
        if not self._meter.is_on_gpus:
            return 0
        if not self._meter.is_replaying:
            self._gpus = private_torch.gpus_in_use()
        return sum(map(private_torch.allocated_bytes, self._gpus))

    def _note_step(self) -> None:
        meter = self._meter
        meter.seconds += _SECONDS_PER_STEP
        if not self._jumps.is_hurried:
            self._optimizer_steps_before = self.counter.optimizer_steps
            return
        if self._loaders.is_swapping() and not meter.is_measuring:  # the largest batch has yet to come
            self._optimizer_steps_before = self.counter.optimizer_steps
        if meter.has_more_to_meet():
            return
        if meter.is_short_of_failure():
            self._optimizer_steps_before = self.counter.optimizer_steps
            meter.start_measuring()
        if meter.steps and self.counter.has_optimizer and self.counter.optimizer_steps < 2:
            return
        has_stepped = not (meter.steps or self.counter.has_optimizer) or self._has_stepped_twice()
        seconds = meter.measuring_seconds if meter.is_measuring else meter.seconds
        is_overdue = meter.is_measuring and time.monotonic() - meter.measuring_started > _MEASURING_CLOCK_SECONDS
        is_enough = seconds > (_ENOUGH_SECONDS if has_stepped else _MORE_THAN_ENOUGH_SECONDS)
        has_seen_steps = self._has_stepped_twice() if self.counter.has_optimizer else meter.whole_steps > _WARM_STEPS
        if is_enough or (is_overdue and has_seen_steps):
            self._stop(frames.here(), is_endless_loop=False)

    def _has_stepped_twice(self) -> bool:
        """The first step makes the optimizer's state, and only the second runs beside it."""
        return self.counter.optimizer_steps >= self._optimizer_steps_before + 2

    def _stop_endless_loop(self, site: Site) -> None:
        self._stop(syntax.place(site.file, site.line), is_endless_loop=True)

    def _stop(self, place: facts.Place | None, *, is_endless_loop: bool) -> None:
        self._recorder.record(stop=facts.Stop(place, time.time(), is_endless_loop))
        self.before_stopping()
        self._recorder.exit(1 if self._recorder.facts.died_of_memory else 0)

    def _collect(self) -> dict[str, Any]:
        if private_torch.is_in_bad_fork():  # this is not the job
            return {}
        if self._meter.is_measuring:  # the job has ended
            return {"needs_cover_step": self._has_stepped_twice()}
        jumps, progress = self._jumps, self.counter.progress()
        changes: dict[str, Any] = {
            "gear": "jumping" if self._hooks.tracker and jumps.made and progress.gear != "waiting" else progress.gear,
            "jumped_steps": self._meter.jumped_steps,
            "jumps": tuple(jumps.made.values()),
            "kept_true": jumps.true_names.fact(),
            "obstacle": jumps.obstacle,
            "extreme_draws": self._meter.extreme_draws,
            "unpassed_draw": jumps.job.picks.draws.unpassed,
            "unrehearsed_second_graph": syntax.place_at(min(self._meter.unrehearsed_second_graphs, default=None)),
            "unseen_growth_bytes": int(jumps.unseen_growth_bytes),
            "reused_batches": self._batches.reused,
        }
        return {"progress": dataclasses.replace(progress, **changes)}


def meets_tracked_counter(positions: list[frames.Position]) -> bool:
    """Whether a library that has just raised an error had been handed one. It may take only the plain types."""
    innermost = [frame for frame, _ in positions[-_FRAMES_THAT_MAY_CHECK_TYPES:]]
    libraries = (frame for frame in innermost if not frames.is_users[frame.f_code.co_filename])
    return any(is_stand_in(value) for frame in libraries for value in frames.variables(frame).values())
