"""The job's side of the gate: asks the gatekeeper, and vouches for the connections of reads.

A question is `PID\\0KIND\\0ADDRESS\\0PORT\\0NAME`, and the answer is `y` or `n`. KIND is `tcp`, `udp` or `unix`; or
`http`, for a request that will be answered in the job if it is not admitted. NAME is what the address was looked up by.
For a `signal`, ADDRESS is the process that would get it, and PORT its number.
"""

import contextlib
import contextvars
import errno
import functools
import os
from collections.abc import Iterator
from typing import Any

from ..._core.import_hooks import when_imported
from ..._core.patching import Function, assign
from . import GATE_VARIABLE

_gate = os.environ.get(GATE_VARIABLE, "")  # read once, because the job may clear its environment
_is_admitted = contextvars.ContextVar("is_admitted", default=False)


def admits(kind: str, address: str, port: int = 0) -> bool:
    import _socket

    is_local = _gate.startswith("@")
    line = _socket.socket(_socket.AF_UNIX if is_local else _socket.AF_INET)
    try:
        line.settimeout(None)
        line.connect("\0" + _gate[1:] if is_local else ("127.0.0.1", int(_gate)))
        line.sendall(os.fsencode(f"{os.getpid()}\0{kind}\0{address}\0{port}\0"))
        line.shutdown(_socket.SHUT_WR)
        return line.recv(1) == b"y"
    except OSError:
        return False
    finally:
        line.close()


def is_admitted() -> bool:
    return _is_admitted.get()


@contextlib.contextmanager
def admitted() -> Iterator[None]:
    """Python's sockets may connect anywhere, in this thread or task."""
    token = _is_admitted.set(True)
    try:
        yield
    finally:
        _is_admitted.reset(token)


def admitting(original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        with admitted():
            return original(*args, **kwargs)

    return call


def admit_library(name_prefix: str, is_admitted: bool = True) -> None:
    """Lets a shared library's own code connect anywhere, or takes one such leave back."""
    if library := _library():
        library.cudamedic_admit_library(name_prefix.encode(), is_admitted)


@functools.cache
def _library() -> Any:
    """The guard's, if it is loaded."""
    import ctypes

    process = ctypes.CDLL(None) if os.name == "posix" else None
    return process if hasattr(process, "cudamedic_admit_thread") else None


def install(*, has_library: bool) -> None:
    when_imported("socket", functools.partial(_guard_sockets, has_library))


def _guard_sockets(has_library: bool, module: Any) -> None:
    connect, connect_ex = module.socket.connect, module.socket.connect_ex

    def guarded_connect(self: Any, address: Any) -> None:
        if not has_library and _refuses(self, address):
            raise ConnectionRefusedError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))
        with _told_to_library():
            connect(self, address)

    def guarded_connect_ex(self: Any, address: Any) -> int:
        if not has_library and _refuses(self, address):
            return errno.ECONNREFUSED
        with _told_to_library():
            return int(connect_ex(self, address))

    assign(module.socket, "connect", guarded_connect)
    assign(module.socket, "connect_ex", guarded_connect_ex)


@contextlib.contextmanager
def _told_to_library() -> Iterator[None]:
    library = _library() if is_admitted() else None
    if library:
        library.cudamedic_admit_thread(True)
    try:
        yield
    finally:
        if library:
            library.cudamedic_admit_thread(False)


def _refuses(sock: Any, address: Any) -> bool:
    """Without the library, only the streams that Python itself opens are seen."""
    import socket

    if is_admitted() or sock.type != socket.SOCK_STREAM:
        return False
    if sock.family in (socket.AF_INET, socket.AF_INET6):
        return not admits("tcp", os.fsdecode(address[0]), address[1])
    return isinstance(address, str | bytes) and not admits("unix", os.fsdecode(address).replace("\0", "@"))
