"""Keeps the allocator's history in the form that PyTorch's memory viewer reads, with the user's lines as its stacks."""

import os
import pickle
from collections import defaultdict, deque
from typing import Any

from ...._core.facts.memory import KINDS
from ... import private_torch
from .blocks import Block, Ledger

_MAX_ENTRIES = 200_000  # for each GPU: the latest are kept


class Snapshot:
    def __init__(self, ledger: Ledger, folder: str) -> None:
        self._ledger = ledger
        self._folder = folder
        self._traces: dict[int, deque[dict[str, Any]]] = defaultdict(lambda: deque(maxlen=_MAX_ENTRIES))
        self._latest: dict[str, Any] = {}
        ledger.on_history.append(self._keep)

    def _keep(self, snapshot: dict[str, Any]) -> None:
        self._latest = snapshot
        for index, entries in enumerate(snapshot["device_traces"]):
            self._traces[index].extend(entries)

    def save(self) -> None:
        if not self._latest or private_torch.is_in_bad_fork():
            return
        for segment in self._latest["segments"]:
            for block in segment["blocks"]:
                block["frames"] = _frames(self._ledger.live[segment["device"]].get(block["address"]))
        traces = [[_plain(entry) for entry in entries] for _, entries in sorted(self._traces.items())]
        with open(os.path.join(self._folder, f"{os.getpid()}.snapshot"), "wb") as file:
            # The first key tells it from a snapshot of a real run, which `--snapshot` must not replace.
            pickle.dump({"cudamedic": True, **self._latest, "device_traces": traces}, file, protocol=4)


def _plain(entry: dict[str, Any]) -> dict[str, Any]:
    return {**{key: value for key, value in entry.items() if key != "block"}, "frames": _frames(entry.get("block"))}


def _frames(block: Block | None) -> list[dict[str, Any]]:
    if block is None:
        return []
    layer = block.owner or block.context.layer
    file, line = block.context.line or ("", 0)
    name = " of ".join(filter(None, [KINDS[block.kind].replace("_", " "), layer and (layer.path or layer.kind)]))
    return [{"filename": file, "line": line, "name": name}]
