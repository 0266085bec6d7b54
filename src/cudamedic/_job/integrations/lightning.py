"""Lets its epochs jump, and tells when a metric has stopped them."""

from types import FrameType
from typing import Any

from ..._core.import_hooks import when_imported
from .. import extensions
from ..extensions import Executor
from ..probe import frames


def install(_executor: Executor, package: str = "lightning.pytorch") -> None:
    when_imported(f"{package}.loops.fit_loop", _follow)


def _follow(module: Any) -> None:
    run = getattr(getattr(module, "_FitLoop", None), "run", None)
    extensions.follow_loops(run, length=_epochs_left, has_stopped_early=_has_stopped_early)


def _epochs_left(frame: FrameType) -> int | None:
    loop = frames.look_up(frame, "self")
    has_limit = isinstance(loop.max_epochs, int) and loop.max_epochs >= 0 and loop.max_steps == -1
    return loop.max_epochs - loop.epoch_progress.current.processed if has_limit else None


def _has_stopped_early(frame: FrameType) -> bool:
    trainer = frames.look_up(frame, "self.trainer")
    return bool(
        trainer.should_stop and trainer.early_stopping_callbacks and trainer.current_epoch != trainer.max_epochs
    )
