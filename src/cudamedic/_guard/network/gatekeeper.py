"""Decides, in the launcher, which of the job's connections and signals go through. gate.py describes the questions."""

import contextlib
import os
import re
import secrets
import select
import socket
import struct
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import psutil

from .. import journal
from . import programs, seccomp
from .hosts import AllowedHost
from .listeners import Listeners, is_vacant
from .urls import authority

_DNS_PORTS = (53, 5353)
# The daemons that look up hosts and users, and the display.
_HARMLESS_SOCKETS = re.compile(
    r"/(nscd|nslcd|sss/pipes|systemd/(resolve|userdb|machine)|avahi-daemon|winbindd|\.X11-unix|\.ICE-unix)/|/wayland-\d+$"
)
_LONGEST_QUESTION_BYTES = 8192


class Gatekeeper:
    """Answers from its own threads until it is closed."""

    def __init__(self, state: str, allowed: Sequence[AllowedHost]) -> None:
        self._state = state
        self._allowed = allowed
        self._listeners = Listeners()
        self._noted: set[tuple[str, str]] = set()
        if sys.platform == "linux":
            self.address = f"@cudamedic-{secrets.token_hex(8)}"
            self._server = socket.create_server("\0" + self.address[1:], family=socket.AF_UNIX, backlog=1024)
        else:
            self._server = socket.create_server(("127.0.0.1", 0), backlog=1024)
            self.address = str(self._server.getsockname()[1])
        self._closed, self._closer = socket.socketpair()
        _in_thread(self._serve)

    def close(self) -> None:
        with self._closer:
            self._closer.send(b"\0")  # closing is not enough, since a fork of the launcher may hold a copy

    def forget(self) -> None:
        """Call when the journal has been emptied."""
        self._noted.clear()

    def trap_other_connections(self) -> None:
        """Call in the forked child, just before exec: it hands over the calls that bypass the guard's library."""
        with socket.socket(socket.AF_UNIX) as line:
            line.connect("\0" + self.address[1:])
            if (notifications := seccomp.install()) is not None:
                socket.send_fds(line, [b"\0"], [notifications])
                os.close(notifications)

    def _serve(self) -> None:
        with self._server, self._closed:
            while self._closed not in select.select([self._server, self._closed], [], [])[0]:
                with contextlib.suppress(OSError):
                    _in_thread(self._answer, self._server.accept()[0])

    def _answer(self, line: socket.socket) -> None:
        with line, contextlib.suppress(OSError, ValueError):
            if sys.platform == "linux":
                if not _is_same_user(line):
                    return
                question, descriptors, _, _ = socket.recv_fds(line, _LONGEST_QUESTION_BYTES, 1)
                if descriptors:
                    seccomp.serve(descriptors[0], self._admits_trapped, _in_thread)
                    return
            else:
                question = line.recv(_LONGEST_QUESTION_BYTES)
            asker, kind, host, port, name = map(os.fsdecode, question.split(b"\0"))
            if kind == "signal":
                is_admitted = self._admits_signal(int(asker), int(host), int(port))
            else:
                is_admitted = self._admits(int(asker), kind, host, int(port), name)
            line.sendall(b"y" if is_admitted else b"n")

    def _admits_trapped(self, asker: int, kind: str, host: str, port: int) -> bool:
        if kind == "tcp" and self._is_vouched_for(asker):
            with contextlib.suppress(psutil.Error):
                self._note(journal.BYPASS, psutil.Process(asker).name())
        return self._admits(asker, kind, host, port)

    def _admits_signal(self, asker: int, target: int, number: int) -> bool:
        try:
            process = psutil.Process(target)
            if process.status() == psutil.STATUS_ZOMBIE or self._listeners.is_jobs_process(asker, process):
                return True
            self._note(journal.SIGNAL, f"signal {number} to process {target} ({process.name()})")
        except psutil.Error:
            return True  # it has gone, or is another user's, and the kernel will say so
        return False

    def _admits(self, asker: int, kind: str, host: str, port: int, name: str = "") -> bool:
        if port in _DNS_PORTS or (kind == "unix" and _HARMLESS_SOCKETS.search(host)) or self._allows(host, port, name):
            return True
        if self._reaches_job(asker, "tcp" if kind == "http" else kind, host, port):
            return True
        if kind == "http":
            return False
        if self._is_vouched_for(asker):
            return True
        target = host if kind == "unix" else authority(name or host, port)
        if kind == "udp":
            self._note(journal.DATAGRAM, target)
        elif kind == "tcp" and is_vacant(host, port):
            self._note(journal.VACANT, target)
        elif self._reaches_job(asker, kind, host, port):  # a rank has begun to listen since the first look
            return True
        else:
            self._note(journal.CONNECTION, target)
        return False

    def _reaches_job(self, asker: int, kind: str, host: str, port: int) -> bool:
        if is_own := self._listeners.is_jobs_own(asker, kind, host, port):
            self._note(journal.REACHED, str(port))
        return is_own

    def _allows(self, host: str, port: int, name: str = "") -> bool:
        return any(each.covers(host, port, name) for each in self._allowed)

    def _is_vouched_for(self, asker: int) -> bool:
        """By the command line of its program, or of one that started it, as `git clone` starts ssh."""
        with contextlib.suppress(psutil.Error):
            process: psutil.Process | None = psutil.Process(asker)
            is_ancestor = False
            while process and process.pid != os.getpid():
                command = programs.understand(process.cmdline())
                if command and (command.vouches_for_children or not is_ancestor):
                    hosts = command.hosts
                    return command.only_reads or (bool(hosts) and all(self._allows(*each) for each in hosts))
                process, is_ancestor = process.parent(), True
        return False

    def _note(self, kind: str, text: str) -> None:
        if (kind, text) not in self._noted:
            self._noted.add((kind, text))
            journal.append(self._state, kind, text)


def _in_thread(function: Callable[..., object], *args: Any) -> None:
    threading.Thread(target=function, args=args, daemon=True).start()


def _is_same_user(line: socket.socket) -> bool:
    """An abstract socket has no permissions of its own."""
    credentials = struct.Struct("iII")
    _, user, _ = credentials.unpack(line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size))
    return os.geteuid() in (user, 0)
