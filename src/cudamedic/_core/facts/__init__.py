"""What a job's processes record, and what the launcher adds. Plain data: rules read it, and nothing here judges it."""

from .codec import restore
from .context import Holder, Module, Place, StackContext, Tensor
from .faults import Assertion, Failure, LabelRange
from .limits import Limit
from .memory import Batch, GpuUse, OutOfMemory
from .process import Process
from .progress import Stop
from .settings import ProbeSettings

__all__ = [
    "Assertion",
    "Batch",
    "Failure",
    "GpuUse",
    "Holder",
    "LabelRange",
    "Limit",
    "Module",
    "OutOfMemory",
    "Place",
    "ProbeSettings",
    "Process",
    "StackContext",
    "Stop",
    "Tensor",
    "restore",
]
