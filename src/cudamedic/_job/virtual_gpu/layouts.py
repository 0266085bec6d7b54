"""Values for operators on sparse and nested tensors.

Most of their CUDA kernels only call dense operators, and need nothing. Those named here launch kernels of their own, or
call cuSPARSE, so their arguments are moved to the CPU, and their results back.

Blind spot: their temporaries are not counted.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from ..._core.facts.limits import LimitKind
from .. import private_torch
from ..operators import compute, host, registry
from ..operators.intercept import (
    Arguments,
    Interceptor,
    Keywords,
    Operator,
    map_values,
    operators_with_kernels,
    tensors_in,
)
from ..operators.skipping.placeholders import plain_placeholder
from .executor import GpuExecutor

_PRODUCTS = ("mm", "addmm")


def install(executor: GpuExecutor, interceptor: Interceptor) -> None:
    for key in sorted({key for each in registry.entries().values() for key in each.layouts}):
        chosen = [name for name in operators_with_kernels(key) if key in registry.entry(name).layouts]
        interceptor.replace(chosen, key, functools.partial(_run, executor))


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def _values(tensor: Tensor) -> Tensor:
    return tensor if _is_dense(tensor) else tensor._values() if tensor.is_sparse else tensor.values()


def _run(executor: GpuExecutor, operator: Operator, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
    with private_torch.no_torch_function():
        inputs = tensors_in((*args, *kwargs.values()))
        devices = {tensor.device for tensor in inputs if tensor.is_cuda or tensor.dim()}
        if len(devices) > 1 or executor.is_muted:
            return operator.launch(keys, args, kwargs)  # it raises CUDA's own error, or its values do not matter
        device = devices.pop()
        is_captured = executor.recorder() is not None
        is_unknown = is_captured or executor.unknowns.among([_values(tensor) for tensor in inputs])
        if is_captured:
            executor.listener.met_limit(LimitKind.OPERATOR, operator.qualified_name)
        if operator.name in _PRODUCTS and inputs[-1].dtype in compute.NARROW:
            _require_kernel(executor, operator, keys, args, kwargs)

        result = _without_computing(executor, operator, args, kwargs, is_unknown=is_unknown)
        if result is None:
            with torch.cuda.stream(torch.cuda.default_stream(device)):  # which no capture takes in
                result = _by_way_of_cpu(operator, args, kwargs, device)
            if not is_unknown:
                return result
        executor.listener.skipped()
        for output in tensors_in([result]):
            executor.unknowns.mark(_values(output), plain_placeholder(output))
        return result


def _require_kernel(executor: GpuExecutor, operator: Operator, keys: Any, args: Arguments, kwargs: Keywords) -> None:
    """CUDA lacks some 16-bit sparse products that the CPU has, which is how a graph network fails under autocast."""
    try:
        executor.muted(operator.launch, keys, args, kwargs)
    except RuntimeError as error:  # any other comes from cuSPARSE, which the driver does not answer for
        if "not implemented for" in str(error):
            raise


def _without_computing(
    executor: GpuExecutor, operator: Operator, args: Arguments, kwargs: Keywords, *, is_unknown: bool
) -> Tensor | None:
    """The result, if it is skipped and dense, so that its size is plain."""
    written = operator.written(args, kwargs)
    if (
        operator.name == "add"
        and is_unknown
        and written
        and _is_dense(written[0])
        and written[0].shape == args[1].shape
    ):
        return written[0]
    if operator.name not in _PRODUCTS or written:
        return None
    first, second = tensors_in(args)[-2:]
    if not (first.dim() == second.dim() == 2 and _is_dense(second) and first.shape[1] == len(second)):
        return None
    if first.dtype != second.dtype:
        return None
    flops = 2.0 * _values(first).numel() * second.shape[1]
    is_skipped = is_unknown or (executor.budget is not None and not executor.budget.allows_sparse(flops))
    return second.new_empty((first.shape[0], second.shape[1])) if is_skipped else None


def _by_way_of_cpu(operator: Operator, args: Arguments, kwargs: Keywords, device: torch.device) -> Any:
    dtypes = {tensor.dtype for tensor in tensors_in(args) if tensor.is_floating_point()}
    narrow = dtypes.pop() if len(dtypes) == 1 and dtypes <= set(compute.NARROW) else None  # the CPU may widen it

    def lower(value: Any) -> Any:
        return value.to(host.CPU) if isinstance(value, Tensor) else value

    def lift(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return value.to(device, narrow if narrow and value.dtype == torch.float32 else None)

    on_cpu = map_values(lower, args), {name: map_values(lower, value) for name, value in kwargs.items()}
    with host.plain_dispatch():
        result = compute.call_or_widen(operator, *on_cpu)
    written = operator.written(args, kwargs)
    if not written:
        return map_values(lift, result)
    for output, value in zip(written, operator.written(*on_cpu), strict=True):
        if _is_dense(output):
            (output if output.shape == value.shape else output.resize_(value.shape)).copy_(value)
        elif output.is_sparse:
            output.copy_(lift(value))
        else:
            output.resize_as_sparse_(value := lift(value)).copy_(value)
    return written[0] if len(written) == 1 else tuple(written)
