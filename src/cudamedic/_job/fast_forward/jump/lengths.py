"""Tells which elements of an array of integers stand out, as lengths do or as the gaps between offsets."""

from typing import Any

import torch
from torch import Tensor

from ... import private_torch
from ...operators import host
from ...operators.skipping.placeholders import is_integral
from ...probe.tracking.tensor_origins import is_plain
from .holdings import SMALL
from .traits import is_instance

_MAX_ELEMENTS = 1 << 24  # more are tokens


def may_hold_lengths(source: Any, item: Any) -> bool:
    """Whether it is a row of integers on the host, of which single elements have been taken."""
    if issubclass(type(source), Tensor):
        is_row = is_plain(source) and source.is_cpu and source.dim() == 1 and is_integral(source)
    else:
        is_row = is_instance(source, "numpy", "ndarray") and source.ndim == 1 and source.dtype.kind in "iu"
    return is_row and SMALL < len(source) <= _MAX_ELEMENTS and item.ndim <= 1


def extremes_of(source: Any) -> bytes:
    """For each element: 1 if it is the lowest, 2 if it is the highest, and otherwise 0. Offsets go by their gaps."""
    with private_torch.no_torch_function(), host.plain_dispatch():
        values = source.long() if isinstance(source, Tensor) else torch.from_numpy(source.astype("int64"))
        gaps = values.diff()
        if bool((gaps >= 0).all()):
            values = torch.cat([gaps, gaps[-1:]])
        elif len(values.unique()) == len(values):  # an order to take samples in
            return bytes(len(values))
        return bytes(((values == values.min()) + 2 * (values == values.max())).tolist())
