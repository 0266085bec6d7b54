"""Leaves out the arithmetic of torch's own optimizers, once a step like it has been rehearsed.

Their hooks, closures and counts of steps still run. Any other optimizer may do something else in its 500th step, so
each of its steps runs.
"""

import functools
import operator
import weakref
from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.optim import LBFGS, Optimizer

from ...._core.patching import Function, assign, replace
from ... import private_torch
from ...operators.dynamo import transparent
from ...operators.skipping.placeholders import Unknowns
from ...probe.tracking.tensor_origins import is_plain
from ...probe.work_meter import Meter
from .fingerprints import identities
from .gear import Gear
from .records import REHEARSALS

RELAYS_ERRORS = True  # see _core/patching.py

_SETS_TO_NONE: tuple[Any, ...] = ((), {}), ((True,), {}), ((), {"set_to_none": True})
_is_switch = bool.__instancecheck__
_gradient_of = operator.attrgetter("grad")


class _Steps:
    """The rehearsed steps of one optimizer."""

    def __init__(self) -> None:
        self.counts: Counter[int] = Counter()  # by signature
        self.generations: dict[int, int] = {}
        self.counters: dict[int, list[Tensor]] = {}  # the `step` entries of its state, which lie on the CPU


class OptimizerReplayer:
    def __init__(self, meter: Meter, gear: Gear, unknowns: Unknowns) -> None:
        self._meter = meter
        self._gear = gear
        self._unknowns = unknowns
        self._steps: weakref.WeakKeyDictionary[Optimizer, _Steps] = weakref.WeakKeyDictionary()

    def install(self) -> None:
        """torch wraps each class's `step` once, to run the hooks. This goes between the two."""
        add_hooks = Optimizer.profile_hook_step
        with_replay = functools.wraps(add_hooks)(lambda step: add_hooks(self._replayable(step)))
        assign(Optimizer, "profile_hook_step", staticmethod(with_replay))
        replace(Optimizer, "zero_grad", self._zero_grad)

    @transparent
    def _zero_grad(self, zero_grad: Function, optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> None:
        """torch's own reads each gradient before it drops it, and switches Dynamo off and on."""
        if self._meter.is_replaying and (args, kwargs) in _SETS_TO_NONE:
            for group in optimizer.param_groups:
                for weight in group["params"]:
                    weight.grad = None
        else:
            zero_grad(optimizer, *args, **kwargs)

    def _replayable(self, step: Function) -> Function:
        is_torchs = str(getattr(step, "__module__", "")).startswith("torch.optim.")
        if not is_torchs or step.__module__ == LBFGS.__module__:
            return step

        @transparent
        @functools.wraps(step)
        def replay_or_run(optimizer: Optimizer, closure: Function | None = None) -> Any:
            if not self._gear.is_on:
                return step(optimizer, closure)
            loss = None
            if closure is not None:
                with torch.enable_grad():
                    loss = closure()
            self._take_step(step, optimizer)
            return loss

        return replay_or_run

    @transparent
    def _take_step(self, step: Function, optimizer: Optimizer) -> None:
        steps = self._steps.get(optimizer) or self._steps.setdefault(optimizer, _Steps())
        weights: list[Tensor] = []
        switches: list[Any] = [optimizer.state]
        for group in optimizer.param_groups:
            weights += group["params"]
            switches += filter(_is_switch, group.values())
        known_by = identities([*weights, *map(type, map(_gradient_of, weights)), *switches])
        signature = hash((known_by, len(optimizer.state)))
        is_known = steps.counts[signature] >= REHEARSALS and steps.generations[signature] == self._gear.generation
        if is_known and self._meter.is_replaying and signature in steps.counters:
            if counters := steps.counters[signature]:
                private_torch.add_to_each(counters, 1)
            return
        is_checked_with_model = steps.counts[signature] >= REHEARSALS and not self._meter.is_replaying
        if not (is_known or is_checked_with_model):
            self._gear.rehearse(is_new=signature not in steps.counts)
        step(optimizer)
        steps.counts[signature] += 1
        steps.generations[signature] = self._gear.generation
        trained = [weight for weight in weights if weight.grad is not None]
        if all(not is_plain(weight) or self._unknowns.get(weight) is not None for weight in trained):
            counters = [optimizer.state.get(weight, {}).get("step") for weight in trained]
            steps.counters[signature] = [each for each in counters if isinstance(each, Tensor) and each.is_cpu]
