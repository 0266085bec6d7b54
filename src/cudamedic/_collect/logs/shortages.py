"""Parses the figures of a GPU out-of-memory message, in each wording since torch 0.3."""

import re

from ..._core.errors import MisuseError
from ..._core.facts.log import Message, Shortage, squeezed
from ..._core.sizes import parse_size

_SIZE = r"(\d{1,15}(?:\.\d{1,9})?(?:[kmgt]i?b|bytes))"
_PHRASES = (
    "cuda error: out of memory",
    "hip error: out of memory",
    "cuda runtime error (2)",
    "error=2 : out of memory",
    "memory. tried to allocate",
    "cuda failure 'out of memory'",
    "cuda failure 2 'out of memory'",
    "[cuda]: out of memory",
    "cuda driver error: out of memory",
    "cuda failed with error out of memory",
    "cudaErrorMemoryAllocation",
    "allocation on device 0 would exceed",
    "would exceed allowed memory",
    "no executable batch size found",  # accelerate halves the batch at each out-of-memory error
    "would exceed per_process_memory_fraction",
)


def parse_shortage(message: Message) -> Shortage | None:
    is_an_error = message.standing == "raised" or message.level == "error"
    if not (
        message.says(*_PHRASES)
        or (is_an_error and message.says("cuda out of memory", "hip out of memory"))
        or (message.kind == "OutOfMemoryError" and message.says("allocation on device"))
        # The allocator asks NVML who holds the card, for its message, and on MIG is refused (pytorch/pytorch#112377).
        or (message.says("NVML_SUCCESS == r INTERNAL ASSERT") and message.says("CUDACachingAllocator"))
        or squeezed(message.text).rstrip(".") == "cudaoutofmemory"
    ) or message.says("xpu out of memory", "mps backend", "npu out of memory"):
        return None
    text = squeezed(message.text)

    def size(*patterns: str) -> int | None:
        found = (re.search(squeezed(pattern).replace("#", _SIZE), text) for pattern in patterns)
        return next((_bytes(match[1]) for match in found if match), None)

    allocated = size("# already allocated", "# is allocated by", "currently allocated: #")
    # `cached` leaves out the allocated part, and `reserved in total` includes it.
    unused, reserved = size("# cached", "# is reserved by"), size("# reserved in total")
    if reserved is not None and allocated is not None:
        unused = max(reserved - allocated, 0)
    gpu = re.search(r"gpu(\d{1,3})(?:;|has)", text)
    listed = map(_bytes, re.findall(rf"process\d+has{_SIZE}", text))
    return Shortage(
        gpu=int(gpu[1]) if gpu else None,
        request_bytes=size("tried to allocate #", "requested(?:size)?: #"),
        capacity_bytes=size("total capaci?ty of #", "; # total capacity", "device limit: #"),
        free_bytes=size("# is free", "# free", r"according to cuda\): #"),
        allocated_bytes=allocated,
        unused_bytes=unused,
        own_process_bytes=size("this process has #"),
        listed_process_bytes=tuple(held for held in listed if held is not None),
        allowed_bytes=size("# allowed"),
    )


def _bytes(text: str) -> int | None:
    try:
        return parse_size(text)
    except MisuseError:  # torch prints 17179869184.00 GiB where the driver does not know a process's share
        return None
