"""Sums up a tensor, an array or a number, in a form that is the same on any device and in any type that holds it."""

import ctypes
import functools
import math
import sys
import zlib
from typing import Any

import torch
from torch import Tensor

from ...._core.facts.fix_trace import Digest
from ... import private_torch
from ...operators import host
from ...operators.skipping.placeholders import Unknowns
from ...probe.tracking.tensor_origins import is_plain

_MAX_ELEMENTS = 1 << 18
_PROJECTIONS = 3
# Each holds all the whole numbers up to its limit.
_FLOAT_LIMITS = {torch.bfloat16: 1 << 8, torch.float16: 1 << 11, torch.float32: 1 << 24}
_LARGEST = 1e100  # stands for inf, and half of it for nan


def is_numpy(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and (type(value) is numpy.ndarray or isinstance(value, numpy.number))


def digest(value: Any, unknowns: Unknowns) -> Digest | None:
    """None for anything else. Of a large tensor it reads evenly spaced rows."""
    with private_torch.no_torch_function():
        if type(value) in (int, float):
            if not abs(value) < _LARGEST:
                return None
            return Digest("number", "float64", (), abs(float(value)), (float(value),))
        if is_numpy(value):
            return _of_array(value)
        if not is_plain(value) or value.is_quantized or value.is_meta:
            return None
        dtype, shape = str(value.dtype)[6:], tuple(value.shape)
        if not _is_readable(value, unknowns):
            return Digest("tensor", dtype, shape)
        with host.plain_dispatch():
            return _of_values("tensor", dtype, shape, _sample(host.lower(value)))


def rounding_types(tensor: Tensor, unknowns: Unknowns) -> list[str]:
    """The narrower float types that would change one of its elements, or may."""
    with private_torch.no_torch_function():
        types = [each for each in _FLOAT_LIMITS if each.itemsize < tensor.itemsize]
        if not tensor.is_meta and _is_readable(tensor, unknowns):
            with host.plain_dispatch():
                values = _sample(host.lower(tensor)).nan_to_num(0, 0, 0)
                types = [each for each in types if not torch.equal(values.to(each).to(values.dtype), values)]
        return [str(each)[6:] for each in types]


def _is_readable(tensor: Tensor, unknowns: Unknowns) -> bool:
    return not (tensor.is_cuda and private_torch.is_in_bad_fork()) and not unknowns.get(tensor)


def _of_array(array: Any) -> Digest | None:
    if array.dtype.kind not in "biuf":
        return None
    values = _sample(sys.modules["numpy"].asarray(array)).astype("float64" if array.dtype.kind == "f" else "int64")
    with host.plain_dispatch():
        return _of_values("array", array.dtype.name, array.shape, torch.from_numpy(values))


def _sample(values: Any) -> Any:
    """Whole rows where it can, since each column of a table is a thing of its own."""
    for dimension, size in enumerate(values.shape):
        elements = math.prod(values.shape)
        if elements > _MAX_ELEMENTS:
            step = min(-(-elements // _MAX_ELEMENTS), size)
            values = values[(slice(None),) * dimension + (slice(None, None, step),)]
    return values


def _of_values(kind: str, dtype: str, shape: tuple[int, ...], values: Tensor) -> Digest:
    if values.is_complex():
        values = torch.view_as_real(values.resolve_conj())
    flat = values.reshape(-1)
    floats = flat.double().nan_to_num(_LARGEST / 2, _LARGEST, -_LARGEST).clamp(-_LARGEST, _LARGEST)
    is_whole = not flat.is_floating_point() or not floats.frac().any()
    checksum = _checksum(flat.to(torch.int64, copy=True)) if is_whole else None
    too_coarse = tuple(str(each)[6:] for each in _FLOAT_LIMITS if _is_too_coarse(each, floats))
    floats = floats.where(floats.abs() < _LARGEST / 2, floats / _LARGEST)  # or they would drown the others
    sums = tuple(floats.tolist()) if len(floats) == 1 else tuple((_directions()[:, : len(floats)] @ floats).tolist())
    return Digest(kind, dtype, shape, norm=floats.norm().item(), sums=sums, checksum=checksum, too_coarse=too_coarse)


def _checksum(whole: Tensor) -> int:
    return zlib.crc32(ctypes.string_at(whole.data_ptr(), whole.nbytes))


def _is_too_coarse(dtype: torch.dtype, floats: Tensor) -> bool:
    """Whether it would make another number of an id, a count or a time. The lowest float, as a mask, is none."""
    sizes = floats.abs()
    large = floats[(sizes > _FLOAT_LIMITS[dtype]) & (sizes < 2.0**63)]
    return bool(((large.to(dtype).double() - large).abs() >= 0.5).any())


@functools.cache
def _directions() -> Tensor:
    """Random, so that two tensors' sums along one lie about as far apart as the tensors do."""
    source = torch.Generator(host.CPU).manual_seed(0)
    return torch.randn(_PROJECTIONS, 4 * _MAX_ELEMENTS, generator=source, device=host.CPU, dtype=torch.float32).double()
