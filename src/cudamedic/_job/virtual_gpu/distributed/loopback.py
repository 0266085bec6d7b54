"""Keeps a job's rendezvous on this machine, whatever host or interface it names."""

import os
import socket
from collections.abc import Callable
from typing import Any

from torch._C._distributed_c10d import TCPStore

from ...._core import patching

_LOOPBACK = "127.0.0.1"
_PARAMETERS = ("host_name", "port", "world_size", "is_master")


def install() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["TP_SOCKET_IFNAME"] = "lo"
    patching.replace(TCPStore, "__init__", _construct)


def _construct(construct: Callable[..., None], store: Any, *args: Any, **kwargs: Any) -> None:
    given = {**dict(zip(_PARAMETERS, args, strict=False)), **kwargs, "host_name": _LOOPBACK}
    is_server = given.get("is_master") and given.get("master_listen_fd") is None
    if is_server and (listener := _bind(given.get("port"))):
        given["port"], given["master_listen_fd"] = listener.getsockname()[1], listener.detach()
    positional = [given.pop(name) for name in _PARAMETERS[: len(args)]]
    construct(store, *positional, *args[len(_PARAMETERS) :], **given)


def _bind(port: Any) -> socket.socket | None:
    """torch would listen on every interface. If the port cannot be had, it is left to say so in its own words."""
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((_LOOPBACK, port))
    except (OSError, OverflowError, TypeError):
        listener.close()
        return None
    return listener
