"""Finds out who listens at an address on this machine: one of the job's processes, another program, or nobody."""

import contextlib
import itertools
import socket
from collections.abc import Iterable, Iterator
from typing import Any

import psutil

from .hosts import addresses_of


class Listeners:
    """Make it before the job starts: the job is whatever descends from this process afterwards, or asks."""

    def __init__(self) -> None:
        self._strangers = set(psutil.Process().children(recursive=True))
        self._last_owners: dict[tuple[str, int], psutil.Process] = {}
        self._askers: set[psutil.Process] = set()

    def is_jobs_own(self, asker: int, kind: str, host: str, port: int) -> bool:
        likeliest = [self._last_owners.get((host, port))]
        with contextlib.suppress(psutil.Error):
            self._askers.add(asking := psutil.Process(asker))
            likeliest.append(asking)
        for process in itertools.chain(filter(None, likeliest), self._family()):
            with contextlib.suppress(psutil.Error):
                if _any_listens(process.net_connections(kind), host, port):
                    self._last_owners[host, port] = process
                    return True
        return False

    def _family(self) -> Iterator[psutil.Process]:
        yield from (each for each in psutil.Process().children(recursive=True) if each not in self._strangers)
        self._askers -= {each for each in self._askers.copy() if not each.is_running()}
        yield from self._askers.copy()

    def is_jobs_process(self, asker: int, process: psutil.Process) -> bool:
        """The launcher's fork, which keeps the job, is not."""
        line, launcher = [process, *process.parents()], psutil.Process()
        if any(each.pid == asker for each in line):
            return True
        return launcher in line and self._strangers.isdisjoint(line) and process.cmdline() != launcher.cmdline()


def is_vacant(host: str, port: int) -> bool:
    """Whether the port is on this machine, and nothing listens there, so that a real run would be refused too."""
    try:
        return _is_local(host) and not _any_listens(psutil.net_connections("tcp"), host, port)
    except psutil.AccessDenied:  # as on macOS
        return False


def _any_listens(sockets: Iterable[Any], host: str, port: int) -> bool:
    for each in sockets:
        if isinstance(each.laddr, str):
            if each.laddr == host:
                return True
        elif each.laddr and each.laddr.port == port and (each.status == "LISTEN" or each.type == socket.SOCK_DGRAM):
            bound, wanted = addresses_of(each.laddr.ip), addresses_of(host)
            if bound & wanted or (any(one.is_unspecified for one in bound | wanted) and _is_local(host)):
                return True
    return False


def _is_local(host: str) -> bool:
    own = {each.address.partition("%")[0] for interface in psutil.net_if_addrs().values() for each in interface}
    return any(each.is_loopback or each.is_unspecified or str(each) in own for each in addresses_of(host))
