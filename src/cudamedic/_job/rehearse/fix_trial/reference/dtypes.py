"""Gives a failing call its operands in the types that it takes. The job's own tensors keep theirs.

A float is rounded to the type of the weights that it meets. Any other cast is made only if it changes no value.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ....._core import patching
from ....operators.skipping.placeholders import Unknowns
from .call import TorchCall


class _LossError(Exception):
    """The cast would change a value, or may."""


def install() -> None:
    patching.replace(nn.RNNBase, "check_input", _check_all_but_dtype)


def _check_all_but_dtype(check: Callable[..., None], layer: Any, given: Tensor, *args: Any) -> None:
    check(layer, torch.empty(given.shape, dtype=layer._flat_weights[0].dtype, device="meta"), *args)


def attempts(call: TorchCall, message: str, unknowns: Unknowns) -> Iterator[TorchCall]:
    if "unsafe to autocast" in message:
        widened = call.with_tensors(Tensor.float)
        yield widened._replace(function=torch.autocast("cuda", enabled=False)(call.function))
    elif "without overflow" in message and call.tensors and call.tensors[0].is_floating_point():
        limits = torch.finfo(call.tensors[0].dtype)
        args = (max(min(each, limits.max), limits.min) if type(each) in (int, float) else each for each in call.args)
        yield call._replace(args=tuple(args))
    elif not _has_two_meanings(call):
        if floats := as_one_float_type(call, unknowns):
            yield floats
        data = [tensor for tensor in call.tensors if not tensor.requires_grad and not isinstance(tensor, nn.Parameter)]
        for dtype in (torch.int64, torch.bool):
            for chosen in [*([tensor] for tensor in reversed(data)), data]:
                with contextlib.suppress(_LossError):
                    yield _with_casts(call, chosen, dtype, unknowns)


def _has_two_meanings(call: TorchCall) -> bool:
    """Zeros and ones may be a mask; or else rows to take, or numbers to add to the scores."""
    if call.name == "scaled_dot_product_attention":
        return any(not tensor.is_floating_point() and tensor.dtype != torch.bool for tensor in call.tensors)
    if call.name not in ("__getitem__", "__setitem__") or not isinstance(index := call.args[1], Tensor):
        return False
    could_be_mask = index.is_floating_point() and call.args[0].shape[: index.dim()] == index.shape
    return could_be_mask and bool(((index == 0) | (index == 1)).all())


def as_one_float_type(call: TorchCall, unknowns: Unknowns) -> TorchCall | None:
    """That of what is written, or of the weights, or of what has a graph; or else the widest."""
    tensors = call.tensors
    floats = [tensor for tensor in tensors if tensor.is_floating_point()]
    weights = [tensor for tensor in floats if isinstance(tensor, nn.Parameter)]
    leaders = call.written or weights or [tensor for tensor in floats if tensor.requires_grad] or floats
    dtype = functools.reduce(torch.promote_types, (tensor.dtype for tensor in leaders), torch.bool)
    if not leaders:
        dtype = torch.get_default_dtype()  # as for the mean of integers
    with contextlib.suppress(_LossError):
        if len({tensor.dtype for tensor in floats}) > 1 or (floats and call.written and floats[0].dtype != dtype):
            return _with_casts(call, floats, dtype, unknowns)
        return _with_casts(call, tensors, dtype, unknowns)
    return None


def _with_casts(call: TorchCall, chosen: list[Tensor], dtype: torch.dtype, unknowns: Unknowns) -> TorchCall:
    ids = set(map(id, chosen))
    return call.with_tensors(lambda tensor: _cast(tensor, dtype, unknowns) if id(tensor) in ids else tensor)


def _cast(tensor: Tensor, dtype: torch.dtype, unknowns: Unknowns) -> Tensor:
    if tensor.dtype == dtype:
        return tensor
    if tensor.is_complex():
        raise _LossError
    cast = tensor.to(dtype)
    if tensor.layout != torch.strided or unknowns.get(tensor):
        is_kept = dtype.is_floating_point or torch.promote_types(tensor.dtype, dtype) == dtype
    elif tensor.is_floating_point() and dtype.is_floating_point:
        is_kept = dtype.itemsize > 2 or bool(unknowns.get(cast)) or torch.equal(cast.isinf(), tensor.isinf())
    else:
        is_kept = torch.equal(cast.to(tensor.dtype), tensor)
    if not is_kept:
        raise _LossError
    return cast
