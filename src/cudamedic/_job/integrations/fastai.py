"""Its loaders hand torch's iterators a stand-in, which does not show their size. Its epochs can jump."""

from typing import Any

from ..._core.import_hooks import when_imported
from .. import extensions
from ..extensions import Executor


def install(_executor: Executor) -> None:
    extensions.loader_readers.append(_read)
    when_imported("fastai.learner", lambda module: extensions.follow_loops(getattr(module.Learner, "_do_fit", None)))


def _read(stand_in: Any) -> tuple[Any, int | None, int] | None:
    loader = getattr(stand_in, "d", None)
    return None if loader is None else (loader, getattr(loader, "bs", None), getattr(loader, "n", None) or 0)
