"""Decides whether a torch that cudamedic was never tried on can be trusted with a verdict. Runs inside the job.

The virtual GPU leans on torch's private APIs, and on which CUDA calls it makes, and any release may change both. So a
small job whose outcome is known is run first. Blind spot: an operator or a library call that the small job never uses.
"""

import functools
import os
import sys
from dataclasses import dataclass
from typing import Any

from .tried import TRIED, what_is_untried

SWITCH = "CUDAMEDIC_SELF_TEST"  # 1 runs it on any torch, and 0 on none


@dataclass(frozen=True)
class SelfTestResult:
    """For people. Both are empty for a torch that was tried."""

    refusal: str = ""
    note: str = ""


@functools.cache
def judge(torch: Any) -> SelfTestResult:
    """`torch` is a CUDA build, in a process that has the virtual driver."""
    untried = what_is_untried(str(torch.__version__), torch.version.cuda, sys.version_info[:2])
    switch = os.environ.get(SWITCH)
    if untried is None and switch != "1":
        return SelfTestResult()
    if switch == "0":
        return SelfTestResult(note=f"cudamedic was never tried on {untried}, and {SWITCH}=0 switched its self-test off")
    from .running import first_fault

    subject = f"{untried}, which it was never tried on" if untried else f"torch {torch.__version__}"
    if fault := first_fault(torch.__file__, {SWITCH: "0"}):
        known = ", ".join(row.torch for row in TRIED)
        return SelfTestResult(
            refusal=f"cudamedic failed its self-test on {subject} ({fault}): "
            f"update cudamedic, or rehearse with a torch that it knows ({known})"
        )
    return SelfTestResult(note=f"cudamedic passed its quick self-test on {subject}")
