"""The format in which a real run keeps the labels and indices that its kernels were last given.

A device-side assertion kills the CUDA context, and with it every way to read the GPU. So before each risky kernel the
GPU copies that kernel's indices, or their range, into a ring of slots in host memory. The host never waits for a copy:
it marks the slot as empty, and whatever arrives before the context dies overwrites the mark.
"""

import itertools
import json
import math
import struct
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

from .context import Place, StackContext, Tensor
from .faults import Assertion

# The host is at most about a thousand launches ahead of a GPU, and each slot stands for two or more.
SLOTS = 1024
VALUES_PER_SLOT = 512  # of 8 bytes each
HEADER_BYTES = 2048
SLOT_BYTES = HEADER_BYTES + 8 * VALUES_PER_SLOT
RING_BYTES = SLOTS * SLOT_BYTES

_NOT_ARRIVED = b"no value"
_LENGTH = struct.Struct("H")
_COUNTING_SHARE = 0.8

Frame = tuple[str, int, str]  # a file, a line and a function
Layout = tuple[str, str, tuple[int, ...]]  # a device, a dtype and a shape


class Check(NamedTuple):
    """A slot's header. Every value must lie in [low, high], or equal `exempt`."""

    pid: int
    number: int
    kind: str
    operator: str
    condition: str
    low: float
    high: float
    exempt: int | None
    dimension: int
    values: Layout
    subject: Layout | None
    steps: int
    stack: list[Frame]
    origin: tuple[str, int] | None

    @property
    def size(self) -> int:
        return math.prod(self.values[2])

    @property
    def is_whole(self) -> bool:
        """Whether the slot has all the values, and not just the smallest and the largest."""
        return self.size <= VALUES_PER_SLOT


class Breach(NamedTuple):
    check: Check
    slot: int
    values: tuple[float, ...]


def open_slot(ring: mmap, slot: int, check: Check) -> None:
    text = json.dumps(check).encode()
    while len(text) > HEADER_BYTES - _LENGTH.size:  # very long paths
        check = check._replace(stack=check.stack[1:], origin=None, condition=check.condition[:200])
        text = json.dumps(check).encode()
    cancel_slot(ring, slot)
    start = slot * SLOT_BYTES
    ring[start : start + _LENGTH.size + len(text)] = _LENGTH.pack(len(text)) + text
    ring[start + HEADER_BYTES : start + HEADER_BYTES + len(_NOT_ARRIVED)] = _NOT_ARRIVED


def cancel_slot(ring: mmap, slot: int) -> None:
    _LENGTH.pack_into(ring, slot * SLOT_BYTES, 0)


def breaches(ring: bytes | mmap) -> Iterator[Breach]:
    for slot in range(SLOTS):
        start = slot * SLOT_BYTES
        (length,) = _LENGTH.unpack_from(ring, start)
        first = start + HEADER_BYTES
        if not length or ring[first : first + len(_NOT_ARRIVED)] == _NOT_ARRIVED:
            continue
        try:
            check = Check(*json.loads(ring[start + _LENGTH.size : start + _LENGTH.size + length]))
        except (ValueError, TypeError):  # the process died while it wrote this
            continue
        layout = f"{check.size if check.is_whole else 2}{'d' if 'float' in check.values[1] else 'q'}"
        values = struct.unpack_from(layout, ring, first)
        # A range that is upside down is that of a tensor in which every value was exempt.
        if any(_is_bad(check, value) for value in values) and (check.is_whole or not values[0] > values[1]):
            yield Breach(check, slot, values)


def _is_bad(check: Check, value: float) -> bool:
    return value != check.exempt and not check.low <= value <= check.high


def as_assertion(breach: Breach) -> Assertion:
    """Its places have no source text yet. With only a range to go by, `count` is 0."""
    check, _, values = breach
    bad = [position for position, value in enumerate(values) if _is_bad(check, value)]
    counted = [value for value in values if value != check.exempt]
    origin = check.origin and Place(*check.origin)
    return Assertion(
        kind=check.kind,
        operator=check.operator,
        condition=check.condition,
        value=values[bad[0]],
        position=_coordinates(bad[0], check.values[2]) if check.is_whole else (),
        count=len(bad) if check.is_whole else 0,
        low=check.low,
        high=check.high,
        smallest=min(counted),
        largest=max(counted),
        values=Tensor(check.values[0], check.values[1], tuple(check.values[2]), origin=origin),
        context=StackContext(
            tuple(Place(file, line, "", function) for file, line, function in check.stack), steps_done=check.steps
        ),
        subject=check.subject and Tensor(check.subject[0], check.subject[1], tuple(check.subject[2])),
        dimension=check.dimension,
        counts_up=check.kind == "index" and _counts_up(check, values),
        distinct=len(set(values)) if check.is_whole else 0,
        is_real=True,
    )


def _coordinates(position: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(position // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))


def _counts_up(check: Check, values: tuple[float, ...]) -> bool:
    if not check.is_whole:
        return values == (0, check.size - 1)
    rises = sum(after - before == 1 for before, after in itertools.pairwise(values))
    return len(values) > 2 and rises > _COUNTING_SHARE * (len(values) - 1)
