"""Which NVIDIA driver runs which CUDA runtime.

Sources: the rule, and the floors from CUDA 11.1 on, are from
https://docs.nvidia.com/deploy/cuda-compatibility/minor-version-compatibility.html. The other numbers are from copies of
the table in the CUDA Toolkit's release notes, among them `light_the_torch/_cb.py` in pmeier/light-the-torch.
"""

from .versions import Version, parse_version

# The driver that each CUDA release first came with, on Linux and on Windows.
_PAIRED = {
    (9, 0): ("384.81", "385.54"),
    (9, 1): ("390.46", "391.29"),
    (9, 2): ("396.26", "397.44"),
    (10, 0): ("410.48", "411.31"),
    (10, 1): ("418.39", "418.96"),
    (10, 2): ("440.33", "441.22"),
    (11, 0): ("450.36.06", "451.22"),
    (11, 1): ("455.23", "456.38"),
    (11, 2): ("460.27.03", "460.82"),
    (11, 3): ("465.19.01", "465.89"),
    (11, 4): ("470.42.01", "471.11"),
    (11, 5): ("495.29.05", "496.04"),
    (11, 6): ("510.39.01", "511.23"),
    (11, 7): ("515.43.04", "516.01"),
    (11, 8): ("520.61.05", "520.06"),
    (12, 0): ("525.60.13", "527.41"),
    (12, 1): ("530.30.02", "531.14"),
    (12, 2): ("535.54.03", "536.25"),
    (12, 3): ("545.23.06", "545.84"),
    (12, 4): ("550.54.14", "551.61"),
    (12, 5): ("555.42.02", "555.85"),
    (12, 6): ("560.28.03", "560.76"),
    (12, 8): ("570.26", "570.65"),
    (12, 9): ("575.51.03", "576.02"),
    (13, 0): ("580.65.06", "580"),
    (13, 1): ("590", "590"),
    (13, 2): ("595", "595"),
    (13, 3): ("610", "610"),
    (13, 4): ("615", "615"),
    (13, 5): ("620", "620"),
}
_NEWEST_BRANCH = 620
# From CUDA 11.1 on, one driver starts every runtime of a major version.
_FIRST_WITH_FAMILY_FLOOR = (11, 1)
_FAMILY_FLOORS = {11: ("450.80.02", "452.39"), 12: ("525.60.13", "528.33"), 13: ("580", "580")}


def decode_cuda(number: int) -> Version:
    """CUDA's own encoding, as in torch's `found version 11040`, which means 11.4."""
    return number // 1000, number % 1000 // 10


def driver_runs(driver_cuda: Version, runtime: Version) -> bool:
    """Whether a driver whose nvidia-smi shows `driver_cuda` starts this runtime. An older minor version does."""
    return driver_cuda[:2] >= runtime[:2] or driver_cuda[0] == runtime[0] >= _FIRST_WITH_FAMILY_FLOOR[0]


def driver_floor(runtime: Version, *, windows: bool = False) -> str | None:
    """The oldest driver that starts this runtime."""
    row = _FAMILY_FLOORS.get(runtime[0]) if runtime >= _FIRST_WITH_FAMILY_FLOOR else _PAIRED.get(_series(runtime))
    return row[windows] if row else None


def cuda_of_driver(driver: str) -> Version | None:
    """The CUDA version that nvidia-smi shows for a driver such as `535.104.05`. It goes by the branch alone."""
    version = parse_version(driver)
    if version is None or version[0] >= _NEWEST_BRANCH + 5:  # a branch spans five numbers on Windows
        return None
    return max((cuda for cuda, (linux, _) in _PAIRED.items() if int(linux[:3]) <= version[0]), default=None)


def _series(version: Version) -> tuple[int, int]:
    return version[0], (*version, 0)[1]
