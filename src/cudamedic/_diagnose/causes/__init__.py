"""The causes. Each has one line here, and one folder that holds its page and its rule for each kind of fact.

| file | holds |
|---|---|
| `__init__.py` | `CAUSE`, the page |
| `in_run.py` | `rule`, for what the probe saw of a job |
| `in_log.py` | `rule`, for a log |
| `on_machine.py` | `rule`, for this machine |
| `patch.py` | `candidates`, the edits that `fix` may try, best first |

A command loads only the rules of its own kind.
"""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any, Literal

from .cause import Cause

# A failure goes to the first rule that claims it, so a specific cause stands before a general one.
IDS = (
    "cpu-only-build",
    "driver-library-mismatch",
    "driver-missing",
    "driver-too-old",
    "no-visible-devices",
    "cuda-init-failed",
    "device-busy",
    "arch-unsupported",
    "library-missing",
    "library-conflict",
    "cudnn-mismatch",
    "companion-mismatch",
    "nvcc-mismatch",
    "hardware-fault",
    "launch-timeout",
    "non-finite",
    "label-out-of-range",
    "index-out-of-range",
    "probability-out-of-range",
    "stray-context",
    "oom-huge-allocation",
    "grad-in-eval",
    "eval-accumulation",
    "memory-growth",
    "oom-fragmentation",
    "oom-occupied",
    "oom-capacity",
    "shared-memory",
    "open-file-limit",
    "host-oom",
    "port-in-use",
    "duplicate-gpu",
    "ddp-unused-parameters",
    "collective-timeout",
    "checkpoint-device",
    "checkpoint-mismatch",
    "cuda-in-fork",
    "pin-cuda-tensor",
    "cuda-to-numpy",
    "invalid-device",
    "unregistered-tensor",
    "device-mismatch",
    "amp-misuse",
    "dtype-mismatch",
    "batchnorm-single-sample",
    "inplace-autograd",
    "backward-twice",
    "no-grad-path",
    "shape-mismatch",
    "illegal-memory-access",
    "script-error",
)


def page(cause_id: str) -> Cause:
    return importlib.import_module(_folder(cause_id)).CAUSE


def rules(kind: Literal["in_run", "in_log", "on_machine"]) -> dict[str, Callable[..., Any]]:
    """By cause, in the order of `IDS`, for the causes that have a rule of this kind."""
    names = {cause_id: f"{_folder(cause_id)}.{kind}" for cause_id in IDS}
    return {
        cause_id: importlib.import_module(name).rule
        for cause_id, name in names.items()
        if importlib.util.find_spec(name)
    }


def has_patcher(cause_id: str) -> bool:
    return importlib.util.find_spec(f"{_folder(cause_id)}.patch") is not None


def patcher(cause_id: str) -> Callable[..., Any] | None:
    return importlib.import_module(f"{_folder(cause_id)}.patch").candidates if has_patcher(cause_id) else None


def _folder(cause_id: str) -> str:
    return f"{__name__}.{cause_id.replace('-', '_')}"
