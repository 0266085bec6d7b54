"""Runs rewritten code in this process, as a loop's body runs while its counter `i` is tracked."""

import sys
from concurrent.futures import ThreadPoolExecutor

from cudamedic._job.fast_forward.jump import variables
from cudamedic._job.fast_forward.jump.counters import Motion, track
from cudamedic._job.fast_forward.jump.levels import ContentsReader
from cudamedic._job.fast_forward.jump.limits import Limits
from cudamedic._job.fast_forward.jump.milestones import Milestones
from cudamedic._job.fast_forward.jump.picks import Picks
from cudamedic._job.fast_forward.jump.strays import Strays
from cudamedic._job.operators.skipping.placeholders import Unknowns
from cudamedic._job.probe.loops.hook_calls import HOOKS
from cudamedic._job.probe.loops.hooks import Hooks
from cudamedic._job.probe.loops.rewrite import compile_rewritten
from cudamedic._job.probe.work_meter import Meter


def new_milestones():
    (contents := ContentsReader()).install(Unknowns())
    return Milestones(Limits(), Strays(contents))


class TrackedLoop:
    def __init__(self, folder, setup, body, first=1000, length=100_000):
        hooks, self.milestones = Hooks(Meter(), swallowed=None), new_milestones()
        hooks.tracker, hooks.picks = self.milestones, Picks(hooks)
        self.scope, self.first, self.length, self.obstacles = {HOOKS: hooks, "end": self._end}, first, length, []
        self._body = _compiled(folder / "train.py", f"{body}\nend()")
        self._thread = ThreadPoolExecutor(1)  # or pytest's frames would be searched for counters too
        self._execute(_compiled(folder / "parts.py", setup))

    def run(self, counts):
        for count in counts:
            self.milestones.begin_iteration(count)
            self.milestones.iterations_left = self.length - count
            self.scope["i"] = track(self.first + count, Motion(1), self.milestones.iteration)
            self._execute(self._body)
        return self

    def _execute(self, code):
        self._thread.submit(exec, code, self.scope).result()

    def _end(self):
        snapshot = variables.take(sys._getframe(1), ())
        self.milestones.recurring.end_iteration(self.milestones.now)
        self.obstacles.append(self.milestones.strays.obstacle(snapshot, self.milestones.horizon))


def _compiled(file, source):
    file.write_text(source)
    return compile_rewritten(source, str(file))
