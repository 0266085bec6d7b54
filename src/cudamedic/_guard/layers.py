"""Lays out the overlay's upper trees before a job, and reads them after it. csrc/guard.h describes the layout."""

import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

SHM = "/dev/shm"
RESERVED = ".cudamedic-"
ORIGIN = RESERVED + "origin"
ATTRIBUTES = RESERVED + "attributes"
DELETED_MARK = f"/{RESERVED}deleted"
MOVED_MARK = f"/{RESERVED}moved"
_ABANDONED_AFTER_SECONDS = 60
_TREES = ("upper", "shm", "tmp", "downloads")
# Where `struct shared` in csrc/state.c has its marks. tests/guard/test_substitutes.py has the compiler check both.
MARKS_OFFSET_BYTES = 8 + (1 << 18)
MARKS_BYTES = 1 << 20


@dataclass(frozen=True)
class FileChange:
    path: str  # as the job saw it
    upper: str
    status: os.stat_result
    is_marker: bool  # stands for a real file that the job deleted or renamed


def make_tree(upper: Path, lower: str) -> None:
    upper.mkdir()
    (upper / ORIGIN).symlink_to(lower)


def changes(upper: str, path: str) -> Iterator[FileChange]:
    """Every entry of an upper tree, each folder before its contents."""
    with suppress(OSError):
        if not os.access(upper, os.R_OK | os.W_OK | os.X_OK):  # the job has locked us out
            os.chmod(upper, os.stat(upper).st_mode | stat.S_IRWXU)
        for entry in sorted(os.scandir(upper), key=lambda each: each.name):
            if entry.name.startswith(RESERVED):
                continue
            is_marker = entry.is_symlink() and os.readlink(entry).startswith("/" + RESERVED)
            status = entry.stat(follow_symlinks=False)
            change = FileChange(os.path.join(path, entry.name), entry.path, status, is_marker)
            yield change
            if entry.is_dir(follow_symlinks=False):
                yield from changes(change.upper, change.path)


def claim_shm_folder() -> tuple[Path, int]:
    """A private folder in /dev/shm, and the descriptor whose lock tells later guards that it is still in use."""
    import fcntl  # Windows has none, and no overlay

    for folder in Path(SHM).glob(RESERVED + "*"):
        with suppress(OSError):
            _remove_if_abandoned(folder)
    folder = Path(tempfile.mkdtemp(prefix=RESERVED, dir=SHM))
    lock = os.open(folder, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    return folder, lock


def remove_tree(folder: Path) -> None:
    for _ in changes(str(folder), "/"):
        pass  # walking makes every folder removable
    shutil.rmtree(folder, ignore_errors=True)


def release_shm_folder(folder: Path, lock: int) -> None:
    remove_tree(folder)
    os.close(lock)


def _remove_if_abandoned(folder: Path) -> None:
    """A launcher that was killed could not clean up, and its job's files would hold memory until a reboot."""
    import fcntl

    status = folder.lstat()
    if status.st_uid != os.geteuid() or time.time() - status.st_mtime < _ABANDONED_AFTER_SECONDS:
        return
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # it raises if the folder is in use
        remove_tree(folder)
    finally:
        os.close(lock)


class SavedOverlay:
    """For a job whose process lives on to run again. Make it, and restore it, only while the job is at rest."""

    def __init__(self, state: Path) -> None:
        self._state = state
        self._shared = (state / "shared").read_bytes()
        for name in _TREES:
            _copy(state / name, state / "saved" / name)

    def restore(self) -> None:
        for name in _TREES:
            tree = (self._state / name).resolve()
            remove_tree(tree)
            _copy(self._state / "saved" / name, tree)
        with open(self._state / "shared", "r+b") as shared:  # in place, since the job has it mapped
            shared.write(self._shared)
        (self._state / "journal").write_bytes(b"")


def _copy(tree: Path, destination: Path) -> None:
    with suppress(shutil.Error):  # sockets and pipes, which are of no use to a later run
        shutil.copytree(
            tree, destination, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
        )


def substitute(state: Path, contents: Mapping[str, bytes]) -> None:
    """Shows a job other contents for some of the user's files, by laying them in the overlay before it starts."""
    with open(state / "shared", "r+b") as shared:  # the library looks in the upper tree only for a path that is marked
        shared.seek(MARKS_OFFSET_BYTES)
        shared.write(b"\xff" * MARKS_BYTES)
    for file, content in contents.items():
        real = Path(os.path.realpath(file))
        is_in_shm = real.is_relative_to(SHM)
        upper, lower = (state / "shm", Path(SHM)) if is_in_shm else (state / "upper", Path("/"))
        for name in real.parent.relative_to(lower).parts:
            upper, lower = upper / name, lower / name
            if not upper.exists():
                make_tree(upper, str(lower))
        (upper / real.name).write_bytes(content)
        (upper / real.name).chmod(stat.S_IMODE(real.stat().st_mode))
