"""Lightning, under its other name."""

from ..extensions import Executor
from . import lightning


def install(executor: Executor) -> None:
    lightning.install(executor, "pytorch_lightning")
