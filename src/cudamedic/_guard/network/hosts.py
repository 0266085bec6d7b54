"""The hosts and sockets that the user lets a job reach."""

import contextlib
import ipaddress
import os
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

from ..._core.errors import MisuseError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


@dataclass(frozen=True)
class AllowedHost:
    name: str  # or a Unix socket's path
    port: int | None = None  # None for any

    def covers(self, host: str, port: int, looked_up_as: str = "") -> bool:
        if _is_socket(self.name) or _is_socket(host):
            return self.name == (os.path.realpath(host) if host.startswith("/") else host)
        if self.port not in (None, port):
            return False
        if self.name in (_plain(host), _plain(looked_up_as)):
            return True
        # Two names can share an address, as behind a CDN, so a name is matched by address only on this machine.
        shared = addresses_of(self.name) & addresses_of(host)
        return any(each.is_loopback or _is_numeric(host) or _is_numeric(self.name) for each in shared)


def parse_allowed_host(text: str) -> AllowedHost:
    """From `HOST`, `HOST:PORT`, a URL, or a Unix socket's path."""
    given = text.strip()
    if _is_socket(given):
        return AllowedHost(os.path.realpath(given) if given.startswith("/") else given)
    if _is_numeric(given):
        return AllowedHost(_plain(given))
    with contextlib.suppress(ValueError):
        parts = urlsplit(given if "://" in given else f"//{given}")
        if parts.hostname and all(each.isalnum() or each in "-._:" for each in parts.hostname) and parts.port != 0:
            return AllowedHost(_plain(parts.hostname), parts.port)
    raise MisuseError(f"--allow-host takes one HOST, HOST:PORT or socket path, such as db.example.org:5432: {text!r}")


def addresses_of(host: str) -> set[Address]:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return set()
    addresses = (ipaddress.ip_address(str(each[4][0]).partition("%")[0]) for each in found)
    return {getattr(address, "ipv4_mapped", None) or address for address in addresses}


def _is_socket(name: str) -> bool:
    return name.startswith(("/", "@"))


def _is_numeric(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _plain(host: str) -> str:
    return host.lower().removesuffix(".")
