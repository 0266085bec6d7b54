"""CPU stand-ins for the CUDA kernels that have no CPU kernel, or whose CPU kernel keeps other state for backward.

A twin takes the operator's arguments as CPU tensors, with 16-bit floats widened, and returns its outputs in order. It
may return fewer outputs, or None for one that means nothing outside the vendor's library. The twin of a random operator
also gets `seed`, which follows the GPU's generator.
"""

from collections.abc import Callable
from typing import Any

from . import attention, layers, linalg, packed_attention, recurrent, synchronized

TWINS: dict[str, Callable[..., Any]] = {
    name: twin
    for module in (attention, layers, linalg, packed_attention, recurrent, synchronized)
    for name, twin in module.TWINS.items()
}
