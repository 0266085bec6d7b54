"""Notes what the job trains, which a patch can spoil without an error, and which needs no values to be seen."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from ...._core import patching
from ...._core.facts import Place
from ...._core.facts.fix_trace import Graph, Trainee
from ...probe import events, frames
from ...probe.tracking.autograd import nodes_behind
from ...probe.tracking.tensor_origins import Line

_MAX_OPTIMIZERS = 32
_MOVES = ("ToCopyBackward0", "CopyBackwards")  # a patch adds and removes these


class Learning:
    def __init__(self) -> None:
        self._numbers: weakref.WeakKeyDictionary[Optimizer, int] = weakref.WeakKeyDictionary()
        self._graphs: dict[Line, Graph] = {}
        self.trainees: list[Trainee] = []

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return tuple(self._graphs.values())

    def install(self) -> None:
        patching.after(Optimizer, "add_param_group", self._note_weights)
        events.backward.around(self._run_backward)
        register_optimizer_step_post_hook(self._note_step)

    def _note_weights(self, optimizer: Optimizer, /, *_args: Any, **_kwargs: Any) -> None:
        if optimizer not in self._numbers and len(self.trainees) < _MAX_OPTIMIZERS:
            self._numbers[optimizer] = len(self.trainees)
            self.trainees.append(Trainee())
        if (number := self._numbers.get(optimizer)) is not None:
            ids = list(map(id, _weights(optimizer)))
            self.trainees[number] = Trainee(len(ids) - len(set(ids)), self.trainees[number].trained_weights)

    def _note_step(self, optimizer: Optimizer, *_: Any) -> None:
        number = self._numbers.get(optimizer)
        if number is not None and self.trainees[number].trained_weights is None:
            trained = sum(weight.grad is not None for weight in _weights(optimizer))
            self.trainees[number] = Trainee(self.trainees[number].repeated_weights, trained)

    def _run_backward(self, run: Callable[..., Any], roots: Any, /, *args: Any, **kwargs: Any) -> Any:
        line = frames.user_line(sys._getframe())
        gradients = run(roots, *args, **kwargs)
        if line and line not in self._graphs:
            nodes = nodes_behind((root for root in roots if isinstance(root, torch.Tensor)), oldest_first=False)
            self._graphs[line] = Graph(Place(*line), sum(type(node).__name__ not in _MOVES for node in nodes))
        return gradients


def _weights(optimizer: Optimizer) -> list[torch.Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]
