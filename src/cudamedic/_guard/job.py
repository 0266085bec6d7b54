"""The guard's part inside each Python process of a job: hooks on downloads, the network and trackers.

The files themselves are guarded by the preloaded library, which needs nothing from here.
"""

import os
from typing import Any

from .._core.patching import Function, wrap_on_import
from . import downloads, trackers
from .journal import GUARD_VARIABLE, OVERLAY_VARIABLE
from .network import clients, gate, hub, native

# Read once, because the job may clear its environment.
_state = os.environ.get(GUARD_VARIABLE, "")
_guards_files = bool(_state) and os.environ.get(OVERLAY_VARIABLE) == _state


def install() -> None:
    trackers.install(_state)
    gate.install(has_library=_guards_files)
    clients.install(_state)
    native.install(_state)
    hub.install(_state)
    if _guards_files:
        downloads.install(_state)
        wrap_on_import("safetensors", "serialize_file", _save_by_way_of_scratch)
    if folder := os.environ.get("CUDAMEDIC_PYTHON_OVERLAY"):
        from .portable import hooks

        hooks.install(folder)


def is_refusal(error: BaseException) -> bool:
    """Is this exception, or one that led to it, the guard's doing and not the script's?"""
    from .blame import is_guards_doing

    return bool(_state) and is_guards_doing(error, _state, _guards_files)


def _save_by_way_of_scratch(serialize_file: Function) -> Function:
    """safetensors 0.8 renames its temporary file with an inline system call, which works only in the scratch folder."""

    def save(tensor_dict: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
        import shutil
        import tempfile

        if not os.access(os.path.dirname(filename) or ".", os.W_OK | os.X_OK) or os.path.isdir(filename):
            return serialize_file(tensor_dict, filename, *args, **kwargs)  # to fail in its own words
        with tempfile.TemporaryDirectory(dir=os.path.join(_state, "tmp")) as folder:
            saved = os.path.join(folder, "tensors")
            result = serialize_file(tensor_dict, saved, *args, **kwargs)
            shutil.move(saved, filename)
        return result

    return save
