"""The releases that cudamedic was tried on. `benchmarks/versions.py` tries one, and docs/install.md lists the same."""

import re
from typing import NamedTuple


class Tried(NamedTuple):
    torch: str  # it stands for its series: a patch release changes no private API
    cuda: str
    python: str


# PyPI's wheels, on Linux x86-64.
TRIED = (
    Tried("2.9.1", "12.8", "3.10"),
    Tried("2.11.0", "13.0", "3.12"),
    Tried("2.14.1", "13.0", "3.11"),
    Tried("2.16.0", "13.2", "3.15"),
)

_RELEASE = re.compile(r"([0-9]+\.[0-9]+)\.[0-9]+(\.post[0-9]+)?(\+.*)?")  # not a nightly, nor a container's `2.9.0a0`


def what_is_untried(torch: str, cuda: str, python: tuple[int, int]) -> str | None:
    """`torch 2.99.0`, `CUDA 14.0` or `Python 3.99`, or None if the like of each was tried."""
    release = _RELEASE.fullmatch(torch)
    if not release or release[1] not in {row.torch.rpartition(".")[0] for row in TRIED}:
        return f"torch {torch}"
    if cuda.partition(".")[0] not in {row.cuda.partition(".")[0] for row in TRIED}:
        return f"CUDA {cuda}"
    if python > max(tuple(map(int, row.python.split("."))) for row in TRIED):
        return "Python {}.{}".format(*python)
    return None
