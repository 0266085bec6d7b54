"""Whether the torch that a process has imported can use a virtual GPU."""

import ctypes
from typing import Any

CUDA_BUILD_ADVICE = "install the CUDA build, which needs no GPU (on Linux, `pip install --force-reinstall torch`)"


def why_no_cuda(torch: Any) -> str | None:
    return f"torch {torch.__version__} was built without CUDA" if torch.version.cuda is None else None


def why_too_old(torch: Any) -> str | None:
    if hasattr(torch._C, "_dispatch_get_computed_kernel_for_dispatch_key"):
        return None
    return f"torch {torch.__version__} is too old: a rehearsal needs 2.9 or later"


def why_unsupported(torch: Any) -> str | None:
    if reason := why_no_cuda(torch):
        return f"{reason}: {CUDA_BUILD_ADVICE}"
    if reason := why_too_old(torch):
        return reason
    if not hasattr(ctypes.CDLL(None), "cudamedic_attach"):
        return "the job replaced LD_PRELOAD, which holds the virtual driver"
    return None
