"""Tells at once whether the job may have hung a hook on a tensor or a node. Autograd's nodes do not list theirs."""

import operator
from typing import Any

from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.hooks import RemovableHandle

from ...._core.patching import Function, assign, before

RELAYS_ERRORS = True  # see _core/patching.py

_REGISTRIES = "_backward_hooks", "_post_accumulate_grad_hooks"
_registries_of = operator.attrgetter(*_REGISTRIES)


def are_hooked(weights: list[Tensor]) -> bool:
    """Then the job must be given real gradients."""
    return any(map(any, map(_registries_of, weights)))


def have_registries(weights: list[Tensor]) -> bool:
    """If not, they get no hook that `JobHooks` would miss."""
    return any(each != (None, None) for each in map(_registries_of, weights))


class JobHooks:
    """Most get the next of torch's handles. The others are counted here."""

    def __init__(self) -> None:
        self._unnumbered = self._own = 0

    def install(self) -> None:
        before(Tensor, "retain_grad", self._note_unnumbered)
        before(saved_tensors_hooks, "__enter__", self._note_unnumbered)
        for name in _REGISTRIES:
            assign(Tensor, name, self._noted(getattr(Tensor, name)))

    def _noted(self, slot: Any) -> property:
        def set_registry(tensor: Tensor, registry: Any) -> None:  # a closure, which no survey of a model's state opens
            self._note_unnumbered()
            slot.__set__(tensor, registry)

        return property(slot.__get__, set_registry)

    def _note_unnumbered(self, *_: Any) -> None:
        self._unnumbered += 1

    def count(self) -> int:
        """It rises with each that the job hangs."""
        return RemovableHandle.next_id + self._unnumbered - self._own

    def hang_own(self, node: Any, prehook: Function) -> RemovableHandle:
        self._own += 1
        return node.register_prehook(prehook)
