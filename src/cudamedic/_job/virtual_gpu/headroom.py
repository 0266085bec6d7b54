"""Asks whether the host has room for values before they are computed.

Blind spot: a CPU kernel's own temporaries are not foreseen. The launcher's watchdog stands behind this.
"""

import math
import os

from torch import Tensor

from ..._core.hardware import host_memory
from ..._core.sizes import MIB, format_size
from ..operators import host
from ..operators.listener import Listener

_BYTES_BETWEEN_READINGS = 32 * MIB
_UNCHECKED_BYTES = MIB  # a job cannot do without its small results


class Headroom:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._limit_bytes = host_memory.chosen_limit_bytes()
        self._room = host_memory.Room(math.inf, "")
        self._asked_bytes = _BYTES_BETWEEN_READINGS  # since the last reading

    def spare_bytes(self) -> float:
        self._asked_bytes = 0
        self._room = host_memory.room(host_memory.pools(), host_memory.held_by(os.getpid()), self._limit_bytes)
        return self._room.spare_bytes

    def recent_spare_bytes(self) -> float:
        return self.spare_bytes() if self._asked_bytes >= _BYTES_BETWEEN_READINGS else self._room.spare_bytes

    def lacks(self, fresh: list[Tensor], written: list[Tensor]) -> int:
        """The bytes that computing these would take, if the host cannot spare them; or else 0.

        A fresh result is made on the CPU and then copied, so for a moment it is held twice.
        """
        copies_bytes = sum(tensor.nbytes for tensor in fresh)
        most_bytes = 2 * copies_bytes + sum(tensor.nbytes for tensor in written)
        self._asked_bytes += most_bytes
        if most_bytes < _UNCHECKED_BYTES or self._asked_bytes < _BYTES_BETWEEN_READINGS:
            return 0
        if most_bytes <= self.spare_bytes():
            return 0
        # torch's allocator hands out blocks again, and those that were written before cost nothing more.
        needed_bytes = copies_bytes + sum(map(host.absent_bytes, fresh + written))
        if needed_bytes <= max(self._room.spare_bytes, 0):
            return 0
        self._asked_bytes = _BYTES_BETWEEN_READINGS  # so that the next one is not let through unseen
        return needed_bytes

    def refuse(self, what: str, needed_bytes: int) -> None:
        """End the process, with the figures of the last reading."""
        needed, spare = format_size(needed_bytes), format_size(max(self._room.spare_bytes, 0))
        self._listener.host_is_full(
            f"{what} would take {needed} more of host memory, and {spare} can be spared ({self._room.bound})"
        )
