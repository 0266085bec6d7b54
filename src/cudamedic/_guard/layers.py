"""Lays out the overlay's upper trees before a job, and reads them after it. csrc/guard.h describes the layout."""

import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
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
