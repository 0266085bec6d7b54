import contextlib
import os
import socket

from cudamedic._guard.network import gatekeeper, listeners


def test_a_rank_that_begins_to_listen_while_another_asks_is_reached(tmp_path, monkeypatch):
    with socket.socket() as store, contextlib.closing(gatekeeper.Gatekeeper(str(tmp_path), [])) as keeper:
        store.bind(("127.0.0.1", 0))
        monkeypatch.setattr(gatekeeper, "is_vacant", lambda *address: store.listen() or listeners.is_vacant(*address))
        assert keeper._admits(os.getpid(), "tcp", *store.getsockname())
