"""Keeps our hooks out of a job's `torch.compile`. It does not import Dynamo."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ..._core.import_hooks import ENTRY_POINTS

F = TypeVar("F", bound=Callable[..., Any])

_frames = torch._C._dynamo.eval_frame


def uncompiled(function: F) -> F:
    """Dynamo compiles neither this function nor what it calls, when it runs between two graphs.

    Where the job's code calls it directly, Dynamo still inlines it, so it must begin with `if is_being_traced()`.
    """
    skip = _frames._FrameAction.SKIP
    _frames.set_code_exec_strategy(function.__code__, _frames._FrameExecStrategy(skip, skip))
    return function


is_being_traced = torch.compiler.is_dynamo_compiling

for _function in ENTRY_POINTS:  # compiled code may import a module
    uncompiled(_function)
