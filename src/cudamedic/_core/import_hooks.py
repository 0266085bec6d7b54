"""Runs a callback as soon as the job has imported a module, without importing it any earlier."""

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .tracebacks import is_ours, upwards

Callback = Callable[[Any], object]

_LARGE_IMPORT_OBJECTS = 50_000


@contextlib.contextmanager
def _collecting_once(*, is_at_top_level: bool) -> Iterator[None]:
    """A quarter of a large library's import would go on looking through its objects for garbage, again and again."""
    was_collecting = gc.isenabled()
    if was_collecting and is_at_top_level:
        gc.collect(1)  # the job's own garbage must not grow old
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            if gc.get_count()[0] > _LARGE_IMPORT_OBJECTS:
                _make_old(may_keep_garbage=is_at_top_level and not gc.get_freeze_count())
            gc.enable()


def _make_old(*, may_keep_garbage: bool) -> None:
    """Or the new objects would be looked through in each of the two young generations."""
    if may_keep_garbage:
        gc.freeze()
        gc.unfreeze()
    else:
        gc.collect(1)


def _is_at_top_level() -> bool:
    """An import's garbage may hold the frames that have called it. Those of modules keep no tensor alive."""
    calls = (frame.f_code for frame in upwards(sys._getframe()) if frame.f_code.co_name != "<module>")
    return all(is_ours(code.co_filename) or code.co_filename.startswith("<frozen ") for code in calls)


class _NotifyingLoader:
    """Stands in for a module's loader until the module runs, so that the module never sees it."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        with _collecting_once(is_at_top_level=_is_at_top_level()):
            self._loader.exec_module(module)
            for callback in _waiting.pop(self._spec.name, []):
                callback(module)


class _Finder:
    is_cudamedics = True

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _NotifyingLoader(spec)  # type: ignore[assignment]
                return spec
        return None


_waiting: dict[str, list[Callback]] = {}
_finder = _Finder()
_bootstrap: Any = sys.modules["_frozen_importlib"]
_find_spec = _bootstrap._find_spec


def _find_spec_with_ours_first(name: str, *args: Any, **kwargs: Any) -> Any:
    """The job may have put a finder of its own in front. Ours asks that one in turn.

    This module may be loaded twice, as `_cudamedic` too. The copies keep their order, and so do their hooks.
    """
    if name in _waiting and sys.meta_path:
        sys.meta_path[:] = sorted(sys.meta_path, key=lambda finder: not hasattr(finder, "is_cudamedics"))
    return _find_spec(name, *args, **kwargs)


ENTRY_POINTS = (_find_spec_with_ours_first, _Finder.find_spec, _NotifyingLoader.__getattr__)


def when_imported(name: str, callback: Callback) -> None:
    """Call `callback(module)` once, right after `name` is imported, or now if it already has been."""
    if name in sys.modules and name not in _waiting:  # or else it is being imported now
        callback(sys.modules[name])
        return
    _waiting.setdefault(name, []).append(callback)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
        _bootstrap._find_spec = _find_spec_with_ours_first


def stop_waiting(name: str, callback: Callback) -> None:
    """Takes back a `when_imported`. With nothing left to wait for, the import system is as it was."""
    if others := [other for other in _waiting.pop(name, []) if other != callback]:
        _waiting[name] = others
    if not _waiting and _finder in sys.meta_path:
        sys.meta_path.remove(_finder)
        if _bootstrap._find_spec is _find_spec_with_ours_first:  # or the other copy has wrapped it since
            _bootstrap._find_spec = _find_spec
