"""What, apart from the model itself and the values of its inputs, decides what a call does."""

import enum
from collections import UserDict
from typing import Any, NamedTuple

import torch
from torch import Tensor

_MAX_ITEMS = 512
_PLAIN = (bool, int, float, str, torch.dtype, torch.device, enum.Enum)


class Signature(NamedTuple):
    layout: tuple[Any, ...]  # all but the sizes
    sizes: tuple[int, ...]  # of every dimension of every tensor
    tensors: list[Tensor]
    is_whole: bool  # false if an argument is an object that the call may change, or whose contents matter


def mode() -> tuple[Any, ...]:
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.cuda.flash_sdp_enabled(),
        torch.backends.cuda.mem_efficient_sdp_enabled(),
    )


def is_ordinary(tensor: Tensor) -> bool:
    """A subclass may wrap torch's functions, as fastai's and MONAI's do, but not its operators."""
    has_own_operators = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return tensor.is_cuda and tensor.layout is torch.strided and not tensor.is_nested and not has_own_operators


def signature(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Signature:
    layout: list[Any] = [*kwargs]
    sizes: list[int] = []
    tensors = []
    values, is_whole = [*args, *kwargs.values()], True
    for value in values:
        if isinstance(value, Tensor):
            if is_ordinary(value):
                tensors.append(value)
                sizes += value.shape
                layout += (
                    type(value),
                    value.dtype,
                    value.device,
                    value.dim(),
                    value.requires_grad,
                    value.is_contiguous(),
                )
            else:
                is_whole = False
        elif value is None or isinstance(value, _PLAIN):
            layout.append(repr(value))
        elif isinstance(value, (list, tuple, dict, UserDict)) and len(values) + len(value) < _MAX_ITEMS:
            is_sequence = isinstance(value, (list, tuple))
            layout += type(value), len(value), *(() if is_sequence else map(repr, value))
            values += value if is_sequence else value.values()  # type: ignore[union-attr]
        else:
            is_whole = False
    return Signature(tuple(layout), tuple(sizes), tensors, is_whole)
