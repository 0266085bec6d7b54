"""Watches the size of what a loop takes from an array, a list or a text, by a mask, a slice or a row of indices."""

import numbers
import os
from collections.abc import Callable
from types import FrameType
from typing import Any

from ...probe import frames
from ...probe.tracking.tensor_origins import is_plain
from .tails import Size, Tails
from .traits import is_instance


def note_part(
    tails: Tails, frame: FrameType, whole: Any, index: Any, part: Any, is_skipped: Callable[[Any], bool]
) -> None:
    """Each shape of the whole counts apart, so that only the index makes a size vary."""
    if issubclass(type(index), numbers.Integral) or not ((outer := _shape_of(whole)) and (shape := _shape_of(part))):
        return
    if not frames.is_in_loader(frame) and not any(map(is_skipped, index if type(index) is tuple else [index])):
        what = f"what {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno} takes"
        for axis, size in enumerate(shape):
            tails.note(Size((frames.instruction_of(frame), outer), axis, what, goes_into_model=False), size)


def _shape_of(value: Any) -> tuple[int, ...]:
    if type(value) in (list, str):
        return (len(value),)
    return tuple(value.shape) if is_plain(value) or is_instance(value, "numpy", "ndarray") else ()
