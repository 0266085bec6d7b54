"""Runs an operator's CPU kernel so that it takes the types that CUDA's takes."""

import re
from typing import Any

import torch
from torch import Tensor

from ..operators.compute import NARROW
from ..operators.intercept import Arguments, Keywords, Operator, map_values

_SLOW_IN_16_BITS = {"mm", "bmm", "addmm", "baddbmm", "cudnn_convolution", "convolution_backward"}
_NO_16_BIT_KERNEL = re.compile(r"not implemented for '(Half|BFloat16)'|Unsupported dtype (Half|BFloat16)")
_INTEGER_NAMES = {
    torch.int64: "Long",
    torch.int32: "Int",
    torch.int16: "Short",
    torch.int8: "Char",
    torch.uint8: "Byte",
}
_FLOAT_NAMES = {torch.float64: "Double", torch.float32: "Float", torch.float16: "Half", torch.bfloat16: "BFloat16"}
# The CPU has integer kernels for these, and CUDA's, by the names in its errors, have none.
_FLOATS_ONLY = {
    **dict.fromkeys(("mm", "addmm"), "addmm_cuda"),
    **dict.fromkeys(("bmm", "baddbmm"), "baddbmm_cuda"),
    **dict.fromkeys(("mv", "addmv"), "addmv_impl_cuda"),
    "dot": "dot",
}
_OF_ONE_TYPE = ("native_layer_norm", "native_group_norm")  # the CPU's take 16-bit input with 32-bit weights


def refuse_as_cuda_does(operator: Operator, inputs: list[Tensor]) -> None:
    types = list(dict.fromkeys(tensor.dtype for tensor in inputs))
    if operator.name in _FLOATS_ONLY and len(types) == 1 and (name := _INTEGER_NAMES.get(types[0])):
        raise NotImplementedError(f"\"{_FLOATS_ONLY[operator.name]}\" not implemented for '{name}'")
    if operator.name in _OF_ONE_TYPE and len(types) > 1 and set(types) <= _FLOAT_NAMES.keys():
        raise RuntimeError(f"expected scalar type {_FLOAT_NAMES[types[0]]} but found {_FLOAT_NAMES[types[1]]}")
    if operator.name == "_amp_foreach_non_finite_check_and_unscale" and inputs[0].dtype == torch.bfloat16:
        raise NotImplementedError(f"\"{operator.name}_cuda\" not implemented for 'BFloat16'")


def call(operator: Operator, args: Arguments, kwargs: Keywords, inputs: list[Tensor]) -> Any:
    first = inputs[0].dtype if inputs else None
    if first in NARROW and operator.name in _SLOW_IN_16_BITS and all(tensor.dtype == first for tensor in inputs):
        return _call_as(torch.float32, first, operator, args, kwargs)
    if operator.name == "histc" and first in _INTEGER_NAMES:  # segmentation metrics count their labels with it
        return _call_as(torch.float64, first, operator, args, kwargs)
    try:
        return operator.overload(*args, **kwargs)
    except RuntimeError as error:
        narrow = next((tensor.dtype for tensor in inputs if tensor.dtype in NARROW), None)
        if narrow is None or not _NO_16_BIT_KERNEL.search(str(error)) or "linalg" in operator.name:
            raise
    return _call_as(torch.float32, narrow, operator, args, kwargs)


def _call_as(wide: torch.dtype, narrow: torch.dtype, operator: Operator, args: Arguments, kwargs: Keywords) -> Any:
    """Rounding the result back keeps its overflow."""

    def widen(value: Any) -> Any:
        return value.to(wide) if isinstance(value, Tensor) and value.dtype == narrow else value

    wide_args, wide_kwargs = map_values(widen, args), {name: map_values(widen, v) for name, v in kwargs.items()}
    result = operator.overload(*wide_args, **wide_kwargs)
    written = {}
    for own, widened in zip(operator.written(args, kwargs), operator.written(wide_args, wide_kwargs), strict=True):
        written[id(widened)] = own if own is widened else own.resize_(widened.shape).copy_(widened)

    def back(value: Any) -> Any:
        if id(value) in written:
            return written[id(value)]
        return value.to(narrow) if isinstance(value, Tensor) and value.dtype == wide else value

    return map_values(back, result)
