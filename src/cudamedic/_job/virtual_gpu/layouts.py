"""Values for operators on sparse and nested tensors.

Most of their CUDA kernels only call dense operators, and need nothing. Those named here launch kernels of their own, or
call cuSPARSE, so their arguments are moved to the CPU, and their results back.

Blind spot: their temporaries are not counted.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from ..operators import compute, host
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
from .executor import Executor

_ANY_SPARSE = {"add", "mul", "mm", "addmm", "bmm", "sparse_mask"}
_NAMES = {
    "CUDA": {"_nested_from_padded", "_nested_tensor_from_mask"},
    "NestedTensorCUDA": {
        *("_transformer_encoder_layer_fwd", "_native_multi_head_attention"),
        *("to_padded_tensor", "native_layer_norm", "bmm"),
    },
    "SparseCUDA": {
        *_ANY_SPARSE,
        *("_coalesce", "mv", "hspmm", "index_select", "_sparse_sparse_matmul", "_sparse_sum_backward"),
        *("_sparse_softmax", "_sparse_softmax_backward_data", "_sparse_mask_projection"),
        *("_sparse_log_softmax", "_sparse_log_softmax_backward_data"),
    },
    "SparseCsrCUDA": {
        *_ANY_SPARSE,
        *("addmv", "baddbmm", "sparse_sampled_addmm", "triangular_solve", "_sparse_csr_sum", "_sparse_csr_prod"),
    },
}
_PRODUCTS = ("mm", "addmm")


def install(executor: Executor, interceptor: Interceptor) -> None:
    for key, names in _NAMES.items():
        chosen = [name for name in operators_with_kernels(key) if _bare(name) in names]
        interceptor.replace(chosen, key, functools.partial(_run, executor))


def _bare(qualified_name: str) -> str:
    return qualified_name.removeprefix("aten::").partition(".")[0].removesuffix("_")


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def _values(tensor: Tensor) -> Tensor:
    return tensor if _is_dense(tensor) else tensor._values() if tensor.is_sparse else tensor.values()


def _run(executor: Executor, operator: Operator, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
    with torch._C.DisableTorchFunction():
        inputs = tensors_in((*args, *kwargs.values()))
        devices = {tensor.device for tensor in inputs if tensor.is_cuda or tensor.dim()}
        if len(devices) > 1 or executor.is_muted:
            return operator.launch(keys, args, kwargs)  # it raises CUDA's own error, or its values do not matter
        device = devices.pop()
        is_captured = executor.recorder() is not None
        is_unknown = is_captured or executor.unknowns.among([_values(tensor) for tensor in inputs])
        if is_captured:
            executor.listener.met_limit("operator", operator.qualified_name)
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


def _require_kernel(executor: Executor, operator: Operator, keys: Any, args: Arguments, kwargs: Keywords) -> None:
    """CUDA lacks some 16-bit sparse products that the CPU has, which is how a graph network fails under autocast."""
    try:
        executor.muted(operator.launch, keys, args, kwargs)
    except RuntimeError as error:  # any other comes from cuSPARSE, which the driver does not answer for
        if "not implemented for" in str(error):
            raise


def _without_computing(
    executor: Executor, operator: Operator, args: Arguments, kwargs: Keywords, *, is_unknown: bool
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
