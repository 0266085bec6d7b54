"""The private folder of one run. One that a killed run left behind is removed by the next."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..._core.errors import CannotRunError
from ..._guard.blame import is_full

_PREFIX = "cudamedic-"
_LOCK = "in-use"
_NEEDED_BYTES = 4 << 20  # to start at all: the tables that the guard and the driver share, and the facts


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with contextlib.ExitStack() as cleaning:
        try:
            _remove_abandoned()
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
            cleaning.callback(remove, folder)
            lock = os.open(folder / f"{_LOCK}.new", os.O_RDWR | os.O_CREAT)
            cleaning.callback(os.close, lock)  # before the removal, since Windows cannot remove an open file
        except OSError as error:
            raise CannotRunError(f"cannot make a temporary folder ({error.strerror}): set TMPDIR") from None
        with contextlib.suppress(OSError):  # without locks, a killed run's folder stays
            _lock(lock)
            os.rename(folder / f"{_LOCK}.new", folder / _LOCK)
        if is_full(str(folder), _NEEDED_BYTES):
            raise CannotRunError(f"the temporary folder {folder.parent} is full: set TMPDIR to a roomier one")
        yield folder


def _lock(descriptor: int) -> None:
    try:
        import fcntl
    except ImportError:
        raise OSError("Windows has no such locks") from None
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # the job made a folder read-only
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                with contextlib.suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(stat.S_IRWXU)
        shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned() -> None:
    for lock in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK}"):
        with contextlib.suppress(OSError), lock.open("r+") as file:
            _lock(file.fileno())
            if not lock.parent.is_symlink() and lock.parent.stat().st_uid == os.getuid():
                remove(lock.parent)
