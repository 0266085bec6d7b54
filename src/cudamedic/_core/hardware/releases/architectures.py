"""Whether a wheel's kernels run on a card.

Sources: NVIDIA's Blackwell Compatibility Guide, and `DEVICE_REQUIREMENT` in torch 2.14's `torch/cuda/__init__.py`.
"""

import re
from collections.abc import Iterable

from .versions import Version

# Jetson and its kin, which the desktop wheels do not serve.
INTEGRATED = frozenset({(5, 3), (6, 2), (7, 2), (8, 7), (10, 1), (11, 0)})


def has_kernels(architectures: Iterable[str], capability: Version) -> bool:
    """`architectures` is as `torch.cuda.get_arch_list()` gives it. An empty list is unknown, and so is no objection.

    A binary for X.y runs on X.z if z >= y, and PTX (`compute_XY`) on any later card; a target that ends in `a` runs
    on that capability alone.
    """
    targets = re.findall(r"(sm|compute)_([0-9]{1,2})([0-9])([af]?)\b", " ".join(architectures))
    for kind, major, minor, suffix in targets:
        built = int(major), int(minor)
        is_portable = kind == "compute" and not suffix
        if built == capability or (built < capability and suffix != "a" and (is_portable or built[0] == capability[0])):
            return True
    return not targets
