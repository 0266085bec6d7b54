"""Has the kernel hand the launcher each `connect` that bypasses the guard's library, as those of Go programs do.

wandb's core and Docker's client are such programs. See seccomp_unotify(2). The kernel allows one listener in a chain of
filters, so there is none where a container's manager has its own.
"""

import contextlib
import ctypes
import errno
import os
import platform
import re
import select
import socket
import struct
from collections.abc import Callable

Admits = Callable[[int, str, str, int], bool]  # the process, the kind of socket, the address and the port

_JUDGED = 0x6D656463  # as in csrc/network.c
# Each machine's AUDIT_ARCH, and its numbers for connect and seccomp.
_MACHINES = {"x86_64": (0xC000003E, 42, 317), "aarch64": (0xC00000B7, 203, 277)}
_FIRST_KERNEL = (5, 5)  # that can let a call continue
_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_SPEC_ALLOW, _NEW_LISTENER = 4, 8  # without the first, older kernels would slow the job down against Spectre
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER_OFFSET, _ARCH_OFFSET, _FOURTH_ARGUMENT_OFFSET = 0, 4, 40
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_RESPONSE = struct.Struct("=QqiI")
_LONGEST_ADDRESS_BYTES = 128


def install() -> int | None:
    """Traps this process and its descendants, for good. Returns the descriptor to `serve`, if the kernel gave one."""
    release = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    if release < _FIRST_KERNEL or platform.machine() not in _MACHINES:
        return None
    arch, connect, seccomp = _MACHINES[platform.machine()]
    instructions = [  # the code, how far to jump if equal and if not, and the operand
        (_LOAD, 0, 0, _ARCH_OFFSET),
        (_JUMP_IF_EQUAL, 0, 5, arch),
        (_LOAD, 0, 0, _NUMBER_OFFSET),
        (_JUMP_IF_EQUAL, 0, 3, connect),
        (_LOAD, 0, 0, _FOURTH_ARGUMENT_OFFSET),
        (_JUMP_IF_EQUAL, 1, 0, _JUDGED),
        (_RETURN, 0, 0, _NOTIFY),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *each) for each in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    descriptor = libc.syscall(*map(ctypes.c_long, (seccomp, _SET_MODE_FILTER, _SPEC_ALLOW | _NEW_LISTENER)), program)
    return descriptor if descriptor >= 0 else None


def serve(descriptor: int, admits: Admits, in_thread: Callable[..., None]) -> None:
    """Returns, and closes the descriptor, once the job's last process has gone."""
    import fcntl

    waiting = select.poll()
    waiting.register(descriptor, select.POLLIN)
    while waiting.poll()[0][1] & select.POLLIN:
        notification = bytearray(_NOTIFICATION.size)
        with contextlib.suppress(OSError):  # a signal has interrupted the call, which will come again
            fcntl.ioctl(descriptor, _RECEIVE, notification)
            in_thread(_respond, os.dup(descriptor), notification, admits)
    os.close(descriptor)


def _respond(descriptor: int, notification: bytearray, admits: Admits) -> None:
    import fcntl

    call, thread, _, _, _, _, sock, pointer, length, *_ = _NOTIFICATION.unpack(notification)
    is_admitted = False
    try:
        peer = _peer(thread, sock & 0xFFFFFFFF, pointer, length & 0xFFFFFFFF)
        is_admitted = peer is None or admits(thread, *peer)
    finally:
        error, flags = (0, _CONTINUE) if is_admitted else (-errno.ECONNREFUSED, 0)
        with contextlib.suppress(OSError):
            fcntl.ioctl(descriptor, _SEND, _RESPONSE.pack(call, 0, error, flags))
        os.close(descriptor)


def _peer(thread: int, sock: int, pointer: int, length: int) -> tuple[str, str, int] | None:
    """None for a datagram socket, for other families, and where the kernel does not let us look."""
    try:
        protocol = os.getxattr(f"/proc/{thread}/fd/{sock}", "system.sockprotoname")
        with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
            address = os.pread(memory.fileno(), min(length, _LONGEST_ADDRESS_BYTES), pointer)
        family, port = struct.unpack_from("=H", address)[0], int.from_bytes(address[2:4], "big")
        if family == socket.AF_UNIX:
            name = b"@" + address[3:] if address[2] == 0 else address[2:]
            return "unix", os.fsdecode(name.partition(b"\0")[0]), 0
        if b"TCP" in protocol:
            return "tcp", socket.inet_ntop(family, address[4:8] if family == socket.AF_INET else address[8:24]), port
    except (OSError, OverflowError, ValueError, IndexError, struct.error):
        pass
    return None
