"""Tells the guard's refusals from the script's own errors.

Landlock leaves no trace, so its refusals are inferred: the error names a path that the user is allowed to write. One
that names no path at all is missed.
"""

import errno
import os
import re
import tempfile
from types import FrameType

from .._core.tracebacks import chain, entries, runs_library
from . import BLAME, journal
from .trackers import PACKAGES

_STARTERS = ("subprocess", "Popen._execute_child"), ("os", "_execvpe")
NEARLY_FULL_BYTES = 1 << 20
# How libraries that drop the errno word a failed write: torch.save, NumPy, SQLite and libc.
_FAILED_WRITE = re.compile(r"write failed|unexpected pos|requested and \d+ written|disk is full|No space left|quota")


def is_full(folder: str, needed_bytes: int = NEARLY_FULL_BYTES) -> bool:
    """Found by writing, since the disk's free space says nothing of the user's quota."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(needed_bytes))
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return False


def is_guards_doing(error: BaseException, state: str, guards_files: bool) -> bool:
    return any(_is_remote(each) or (guards_files and _is_about_files(each, state)) for each in chain(error))


def _raised_in(error: BaseException) -> list[FrameType]:
    """The innermost frame, if there is one."""
    return [entry.tb_frame for entry in entries(error)[-1:]]


def _is_remote(error: BaseException) -> bool:
    # A tracker that is off lacks runs, models and artifacts that its server has.
    packages = (str(frame.f_globals.get("__name__")).partition(".")[0] for frame in _raised_in(error))
    return hasattr(error, BLAME) or any(package in PACKAGES for package in packages)


def _is_about_files(error: BaseException, state: str) -> bool:
    output = getattr(error, "stderr", None) or ""
    text = f"{error}\n{os.fsdecode(output) if isinstance(output, bytes | str) else ''}"
    paths = _paths_named(error, text)

    if _has_errno(error, text, errno.ENOSPC) or _has_errno(error, text, errno.EDQUOT):
        # Every file is written to the scratch disk, but for those in /dev/shm, whose limit a real run shares.
        in_memory = "shared memory" in text or any(path.startswith("/dev/") for path in paths)
        return is_full(state) or not in_memory
    if _FAILED_WRITE.search(text) and is_full(state):
        return True
    for record in journal.read(state):
        if record.kind == journal.REFUSED:
            is_named = record.path in map(os.path.realpath, paths)
            is_anonymous = not paths and record.process == os.getpid()
            if _has_errno(error, text, record.numbers[0]) and (is_named or is_anonymous):
                return True
    if not os.path.exists(os.path.join(state, "landlock")) or not _has_errno(error, text, errno.EACCES):
        return False
    could_not_start = any(runs_library(frame, *starter) for frame in _raised_in(error) for starter in _STARTERS)
    tried_to_run = could_not_start or getattr(error, "returncode", 0) == 126
    return bool(paths) and not tried_to_run and all(map(_user_may_write, paths))


def _has_errno(error: BaseException, text: str, number: int) -> bool:
    return getattr(error, "errno", None) == number or os.strerror(number).lower() in text.lower()


def _paths_named(error: BaseException, text: str) -> list[str]:
    if isinstance(error, OSError) and error.filename is not None:
        names = (error.filename, error.filename2)
        return [os.fsdecode(name) for name in names if isinstance(name, str | bytes | os.PathLike)]
    lines = [line for line in text.splitlines() if not line.startswith("Command ")]
    found = (re.findall(r"""['"]([^'"]+)['"]|(?<!\S)(\.{0,2}/[^\s:,]+)""", line) for line in lines)
    return [quoted or bare for matches in found for quoted, bare in matches]


def _user_may_write(path: str) -> bool:
    folder = os.path.dirname(os.path.realpath(path))
    return os.access(folder, os.W_OK | os.X_OK) and (not os.path.exists(path) or os.access(path, os.R_OK | os.W_OK))
