"""`--deep`: sees every operator, to know the line that made each tensor and each part of a graph.

A dispatch mode serves here, although a rehearsal avoids one: it hands numbers back to torch exactly as they came, which
real results depend on. It holds for the thread that imported torch and for backward passes, and makes `torch.compile`
run eagerly.
"""

import contextlib
import functools
import os
import sys
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

from .. import private_torch
from ..operators.intercept import Arguments, Keywords, Operator, tensors_in
from ..probe.tracking.autograd import Graphs
from ..probe.tracking.modules import Activity
from ..probe.tracking.tensor_origins import Origins, is_plain


@functools.cache
def _operator(function: Any) -> Operator:
    operator = Operator(function.name(), None)
    if operator.name == "_to_copy":  # below a mode it becomes `copy`, as which the rest of the probe knows it
        operator.name = "copy"
    return operator


class Tracer(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, origins: Origins, activity: Activity, graphs: Graphs) -> None:
        super().__init__()
        self._origins = origins
        self._activity = activity
        self._graphs = graphs

    def install(self) -> None:
        self._activity.install()
        self._graphs.install()
        self.__enter__()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._leave)

    def _leave(self) -> None:
        if _get_current_dispatch_mode() is self:
            self.__exit__(None, None, None)

    def __torch_dispatch__(
        self, function: Any, _types: Any, args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        is_followed = isinstance(function, torch._ops.OpOverload) and function.namespace == "aten"
        if not is_followed or (function.is_view and function is not torch.ops.aten.lift_fresh.default):
            return function(*args, **(kwargs or {}))
        return self.replacement(_operator(function), args, kwargs or {})

    def replacement(self, operator: Operator, args: Arguments, kwargs: Keywords) -> Any:
        """`Inspector.failing_call` looks for this name, and these arguments."""
        result = operator.overload(*args, **kwargs)
        if not private_torch.is_in_backward():
            with contextlib.suppress(Exception), private_torch.no_torch_function():  # tensors can be of any kind
                inputs, outputs = tensors_in(args), list(filter(is_plain, tensors_in([result])))
                context = self._activity.context(sys._getframe())
                self._origins.note_operator(operator, inputs, outputs, context.line)
                is_in_place = bool(inputs and outputs) and outputs[0] is inputs[0]
                self._graphs.note_operator(operator.name, outputs[0] if is_in_place else None, context)
        return result
