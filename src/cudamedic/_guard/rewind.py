"""Puts the overlay back as it was, for a job whose process lives on to run again."""

import shutil
from contextlib import suppress
from pathlib import Path

from . import layers

_TREES = ("upper", "shm", "tmp", "downloads")


class SavedOverlay:
    """Make it, and restore it, only while none of the job's processes is at work."""

    def __init__(self, state: Path) -> None:
        self._state = state
        self._shared = (state / "shared").read_bytes()
        for name in _TREES:
            _copy(state / name, state / "saved" / name)

    def restore(self) -> None:
        for name in _TREES:
            tree = (self._state / name).resolve()
            layers.remove_tree(tree)
            _copy(self._state / "saved" / name, tree)
        with open(self._state / "shared", "r+b") as shared:  # in place, since the job has it mapped
            shared.write(self._shared)
        (self._state / "journal").write_bytes(b"")


def _copy(tree: Path, destination: Path) -> None:
    with suppress(shutil.Error):  # sockets and pipes, which are of no use to a later run
        shutil.copytree(
            tree, destination, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
        )
