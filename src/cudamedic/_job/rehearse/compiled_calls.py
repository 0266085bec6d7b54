"""Follows the calls of what the job has compiled, and keeps the probe out of what lies within them.

In a graph a fault has no layer and no line of the user's, and cross-entropy has become a `gather`. So a call that fails
is made once more, eagerly. If that fails too, its error is the one reported. If not, the compiler's stands.
"""

import contextlib
import functools
import inspect
import threading
from typing import Any

import torch
from torch import nn

from ..._core.patching import Function, assign, replace
from ..fast_forward.jump.stand_ins import plain
from ..operators import dynamo
from ..operators.assertions import Violation
from ..operators.intercept import Operator
from ..probe import events
from ..probe.loops.hook_calls import HOOKS
from ..probe.work_meter import Meter
from ..virtual_gpu.executor import GpuExecutor
from ..virtual_gpu.inductor.uncounted import uncounted

_TORCHS_OWN = ("torch._higher_order_ops", "torch.nn.attention", "torch._export", "torch.export")  # as in `torch.cond`


class _Tripped(BaseException):  # the job's own handlers must let it through
    def __init__(self, operator: Operator, violation: Violation) -> None:
        self.operator, self.violation = operator, violation


class _PerThread(threading.local):
    is_in_call = False


def _hide_if_compiling(followed: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The backward pass that AOTAutograd traces is no step of the job."""
    return (events.backward.original if dynamo.is_compiling() else followed)(*args, **kwargs)


class CompiledCalls:
    def __init__(self, executor: GpuExecutor, meter: Meter) -> None:
        self._executor = executor
        self._meter = meter
        self._thread = _PerThread()
        self._is_prepared = False

    def install(self, package: Any) -> None:
        """`package` is Dynamo's."""
        self._package = package
        replace(package.eval_frame.OptimizeContext, "__call__", self._compile)
        replace(nn.Module, "compile", self._compile_in_place)

    def _prepare(self) -> None:
        """Not before the job compiles something, since it makes each call of a module a little slower."""
        if self._is_prepared:
            return
        self._is_prepared = True
        from ..probe.loops.traced_hooks import TracedHooks

        dynamo.trace_instead(HOOKS, TracedHooks)
        dynamo.bypass_module_hook(events.module_call.original)
        replace(torch.autograd, "_engine_run_backward", _hide_if_compiling)
        replace(self._executor.skipper, "first_violation", self._put_off_violation)

    def _compile(self, original: Function, context: Any, target: Any) -> Any:
        self._prepare()
        compiled = original(context, target)
        is_torchs_own = str(getattr(target, "__module__", "")).startswith(_TORCHS_OWN) or context.export
        if not inspect.isfunction(compiled) or is_torchs_own:  # a module has come here with its `__call__` already
            return compiled
        guarded = functools.wraps(compiled, ("__name__",), ())(functools.partial(self._call, compiled))

        @functools.wraps(compiled)
        def call(*args: Any, **kwargs: Any) -> Any:
            # Dynamo would compile anew for a counter that is being tracked for a jump.
            args, kwargs = tuple(map(plain, args)), {name: plain(value) for name, value in kwargs.items()}
            return events.CompiledCall.run(guarded, *args, **kwargs)

        return dynamo.as_compiled(call)

    def _compile_in_place(self, original: Function, module: nn.Module, /, *args: Any, **kwargs: Any) -> None:
        """torch would then go round the probe's hook on calls of modules."""
        self._prepare()
        original(module, *args, **kwargs)
        compiled: Any = module._compiled_call_impl
        followed = events.module_call.through(lambda _module, /, *args, **kwargs: compiled(*args, **kwargs))

        @dynamo.transparent
        @functools.wraps(compiled)
        def call(*args: Any, **kwargs: Any) -> Any:
            return compiled(*args, **kwargs) if dynamo.is_switched_on() else followed(module, *args, **kwargs)

        module._compiled_call_impl = call

    def _put_off_violation(self, original: Function, operator: Operator, /, *args: Any) -> Violation | None:
        violation = original(operator, *args)
        if violation and self._thread.is_in_call and self._executor.listener.is_uncounted:
            raise _Tripped(operator, violation)
        return violation

    def _call(self, compiled: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self._thread.is_in_call or self._executor.listener.is_uncounted:
            return compiled(*args, **kwargs)
        self._thread.is_in_call = True
        failure: BaseException
        try:
            return compiled(*args, **kwargs)
        except (_Tripped, self._package.exc.TorchDynamoException) as error:
            if isinstance(error, self._package.exc.BackendCompilerFailed):  # it has traced the code, so that is sound
                raise
            failure = error
        finally:
            self._thread.is_in_call = False
        try:
            with torch.compiler.set_stance("force_eager"), uncounted(self._executor):
                if isinstance(failure, _Tripped):
                    self._trip_eagerly(failure, functools.partial(compiled, *args, **kwargs))
                else:
                    compiled(*args, **kwargs)
            raise failure
        finally:
            del failure  # its traceback holds this frame

    def _trip_eagerly(self, tripped: _Tripped, call: Function) -> None:
        """The other ranks do not repeat their call, so this one must not communicate."""

        def give_up() -> None:
            raise tripped

        with contextlib.ExitStack() as patches:
            patches.callback(assign(self._meter, "before_collective", give_up))
            patches.callback(assign(nn.parallel.DistributedDataParallel, "will_sync_module_buffers", lambda _: False))
            try:
                call()
            except (_Tripped, Exception) as error:  # the first attempt may have changed what the call reads
                if "device-side assert" in str(error):
                    raise
        self._executor.trip(tripped.operator, tripped.violation)
