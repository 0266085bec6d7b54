"""The newest gcc that each nvcc accepts. A toolkit's own `crt/host_config.h` is the better source where it exists.

Sources: `CUDA_GCC_VERSIONS` in torch 2.14.1's `torch/utils/cpp_extension.py`; for 11.8, 12.3 and 13.1, `host_config.h`.
"""

from .versions import Version

# The first and the last CUDA release with each bound. 11.4.0 stopped at gcc 10, but nvcc does not tell it from 11.4.1.
_BOUNDS = (
    ((11, 0), (11, 0), 9),
    ((11, 1), (11, 3), 10),
    ((11, 4), (11, 8), 11),
    ((12, 0), (12, 3), 12),
    ((12, 4), (12, 6), 13),
    ((12, 8), (12, 9), 14),
    ((13, 0), (13, 1), 15),
)


def newest_gcc(nvcc: Version) -> int | None:
    return next((gcc for first, last, gcc in _BOUNDS if first <= nvcc[:2] <= last), None)
