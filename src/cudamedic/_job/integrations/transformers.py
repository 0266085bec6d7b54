"""Keeps its layers from being swapped for compiled kernels off the Hub, and lets `fit` use its own checkpointing."""

import importlib.util
import os
from typing import Any

from ..._core.facts.limits import LimitKind
from ..._core.facts.trials import Blocks
from ..._core.import_hooks import when_imported
from .. import extensions
from ..extensions import Executor
from ..virtual_gpu.executor import GpuExecutor


def install(executor: Executor) -> None:
    extensions.block_finders.append(_own_checkpointing)
    switches_kernels_off = isinstance(executor, GpuExecutor) and os.environ.setdefault("USE_HUB_KERNELS", "NO") == "NO"
    if switches_kernels_off and importlib.util.find_spec("kernels"):
        when_imported(
            "transformers.modeling_utils", lambda _: executor.listener.met_limit(LimitKind.HUB_KERNELS, "transformers")
        )


def _own_checkpointing(model: Any) -> Blocks | None:
    has_own = getattr(model, "supports_gradient_checkpointing", False)
    return Blocks("transformers", "", type(model).__name__, 0) if has_own else None
