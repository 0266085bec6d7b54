"""What has been released, as data with sources: drivers, torch's wheels, their architectures, and compilers.

The tables end in December 2026. A function answers None for what they do not hold: that is unknown, never wrong.
"""

from .architectures import has_kernels
from .compilers import newest_gcc
from .drivers import cuda_of_driver, decode_cuda, driver_floor, driver_runs
from .versions import Version, dotted, parse_version
from .wheels import Wheel, architectures_of, choose_wheel, companion_series, cuda_of_wheel, is_known

__all__ = [
    "Version",
    "Wheel",
    "architectures_of",
    "choose_wheel",
    "companion_series",
    "cuda_of_driver",
    "cuda_of_wheel",
    "decode_cuda",
    "dotted",
    "driver_floor",
    "driver_runs",
    "has_kernels",
    "is_known",
    "newest_gcc",
    "parse_version",
]
