"""Lets its epochs jump, and tells when a metric has stopped them."""

from types import FrameType
from typing import Any

from ..._core.import_hooks import when_imported
from .. import extensions
from ..extensions import Executor
from ..probe import frames


def install(_executor: Executor) -> None:
    when_imported("ultralytics.engine.trainer", _follow)


def _follow(module: Any) -> None:
    train = getattr(module.BaseTrainer, "_do_train", None)
    extensions.follow_loops(train, length=_epochs_left, has_stopped_early=_has_stopped_early)


def _epochs_left(frame: FrameType) -> int | None:
    trainer = frames.look_up(frame, "self")
    return None if trainer.args.time else trainer.epochs - trainer.start_epoch


def _has_stopped_early(frame: FrameType) -> bool:
    trainer = frames.look_up(frame, "self")
    return bool(trainer.stop and not trainer.args.time and trainer.epoch + 1 < trainer.epochs)
