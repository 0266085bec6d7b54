"""Has the kernel refuse a process and its descendants every write outside the scratch folder, and signals to others.

Landlock needs no privileges. It says nothing about modes, owners, times or xattrs, or about descriptors already open.
"""

import ctypes
import os
import stat
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on x86-64 and aarch64
_ASK_VERSION = 1
_PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38

_WRITE_FILE = 1 << 1
_REMOVE_AND_MAKE = 0x1FF0
_REFER = 1 << 13
_TRUNCATE = 1 << 14
_SCOPE_SIGNAL = 1 << 1

USABLE_VERSION = 2  # Linux 5.19; version 1 forbids every rename between folders, which the overlay needs
COMPLETE_VERSION = 3  # Linux 6.2; earlier ones allow truncation
_SCOPES_VERSION = 6  # Linux 6.12

if sys.platform == "linux":
    _libc = ctypes.CDLL(None, use_errno=True)


def version() -> int:
    """0 if the kernel lacks Landlock, or a container forbids it."""
    return max(0, _system_call(_CREATE_RULESET, None, 0, _ASK_VERSION))


def restrict(writable_folders: Iterable[str], abi: int) -> None:
    write = _WRITE_FILE | (_TRUNCATE if abi >= COMPLETE_VERSION else 0)
    everything = write | _REMOVE_AND_MAKE | _REFER
    attributes = struct.pack("=QQQ", everything, 0, _SCOPE_SIGNAL if abi >= _SCOPES_VERSION else 0)
    ruleset = _checked(_system_call(_CREATE_RULESET, attributes, len(attributes), 0))
    try:
        for folder in writable_folders:
            _allow(ruleset, folder, everything)
        for path in ("/proc", *_devices()):
            with suppress(OSError):
                _allow(ruleset, path, write)
        _checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
        _checked(_system_call(_RESTRICT_SELF, ruleset, 0))
    finally:
        os.close(ruleset)


def _devices() -> Iterator[str]:
    """Terminals, /dev/null and the like. NVIDIA's are left out: a rehearsal has no business on a real GPU."""
    with suppress(OSError), os.scandir("/dev") as entries:
        for entry in entries:
            is_device = stat.S_ISCHR(entry.stat(follow_symlinks=False).st_mode) and not entry.name.startswith("nvidia")
            if is_device or entry.name in ("infiniband", "pts"):
                yield entry.path


def _allow(ruleset: int, path: str, access: int) -> None:
    descriptor = os.open(path, os.O_PATH)
    try:
        _checked(_system_call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, descriptor), 0))
    finally:
        os.close(descriptor)


def _system_call(*arguments: int | bytes | None) -> int:
    return int(_libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result
