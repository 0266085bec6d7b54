"""Carries messages between ranks through gloo, and notices when one can never arrive.

No clock decides that. A rank that has waited a moment posts what it waits for, with its counts of messages so far, on a
store that all share. It is stuck only if these posts form a ring, or lead to a rank that has left. So a slow rank
raises no alarm, and neither does one that loops for ever by itself.
"""

import _thread
import ctypes
import os
import pickle
import threading
import time
import uuid
from collections import Counter, deque
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._distributed_c10d import FileStore, PrefixStore, ProcessGroupGloo

from ...operators.host import CPU
from .calls import CollectiveCall
from .stalls import Deadlock, RankObserver

_FOR_EVER = timedelta(days=20)
_WATCH_SECONDS = 0.25
_NOTE_BYTES = 4096
_LENGTH_BYTES = 4
_MAX_SENDS_IN_FLIGHT = 512

_Count = tuple[str, int, int]  # "sent" or "asked", the peer, and the tag


@dataclass(frozen=True)
class _Wait:
    """It ends once the peer's count has reached `number`."""

    peer: int
    count: _Count
    number: int
    call: CollectiveCall


class _Post(NamedTuple):
    counts: Counter[_Count]
    wait: _Wait | None
    has_left: bool


class Link:
    def __init__(self, store: Any, rank: int, world_size: int, observer: RankObserver) -> None:
        self._rank = rank
        self._observer = observer
        self._pid = os.getpid()
        store = PrefixStore("cudamedic", store)
        options = ProcessGroupGloo._Options()  # type: ignore[attr-defined]
        options._devices = [ProcessGroupGloo.create_device(hostname="127.0.0.1")]
        options._timeout, options._threads = _FOR_EVER, 1
        # A store outlives its process group, so the keys of an earlier one may still be there.
        store = PrefixStore(str(store.add(f"joins of {rank}", 1)), store)
        name = store.compare_set("shared_store", "", uuid.uuid4().hex).decode()
        self.shared_store = FileStore(
            os.path.join(os.path.dirname(os.environ["CUDAMEDIC_LEDGER"]), f"ranks-{name}"), -1
        )
        self._gloo: Any = ProcessGroupGloo(PrefixStore(name, store), rank, world_size, options)
        self._counts: Counter[_Count] = Counter()
        self._sends: deque[tuple[Any, _Wait]] = deque()
        self._wait: _Wait | None = None
        self._has_left = False
        # Never freed: gloo's destructor waits for threads that a forked worker does not have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        _thread.start_new_thread(self._watch, ())

    def send(self, peer: int, tag: int, data: Tensor, call: CollectiveCall) -> None:
        """Returns at once. `data` must stay as it is until `flush`."""
        self._counts["sent", peer, tag] += 1
        wait = _Wait(peer, ("asked", self._rank, tag), self._counts["sent", peer, tag], call)
        self._sends.append((self._start(self._gloo.send, data, tag, wait), wait))
        if len(self._sends) > _MAX_SENDS_IN_FLIGHT:
            self._finish(*self._sends.popleft())

    def receive(self, peer: int, tag: int, data: Tensor, call: CollectiveCall) -> None:
        self._counts["asked", peer, tag] += 1
        wait = _Wait(peer, ("sent", self._rank, tag), self._counts["asked", peer, tag], call)
        self._finish(self._start(self._gloo.recv, data, tag, wait), wait)

    def send_note(self, peers: list[int], tag: int, note: Any, call: CollectiveCall) -> None:
        """Send a small Python object. Gloo must be told a message's size, so a long one takes two."""
        text = pickle.dumps(note)
        data = _tensor(bytearray((len(text).to_bytes(_LENGTH_BYTES, "little") + text).ljust(_NOTE_BYTES)))
        for peer in peers:
            self.send(peer, tag, data[:_NOTE_BYTES], call)
            if len(data) > _NOTE_BYTES:
                self.send(peer, tag, data[_NOTE_BYTES:], call)

    def receive_note(self, peer: int, tag: int, call: CollectiveCall) -> Any:
        start = bytearray(_NOTE_BYTES)
        self.receive(peer, tag, _tensor(start), call)
        rest = bytearray(max(int.from_bytes(start[:_LENGTH_BYTES], "little") + _LENGTH_BYTES - _NOTE_BYTES, 0))
        if rest:
            self.receive(peer, tag, _tensor(rest), call)
        return pickle.loads(start[_LENGTH_BYTES:] + rest)

    def flush(self, call: CollectiveCall | None = None) -> None:
        """Wait until what was sent for this call, or for any, has been taken."""
        for entry in [entry for entry in list(self._sends) if call is None or entry[1].call is call]:
            self._sends.remove(entry)
            self._finish(*entry)

    def leave(self) -> None:
        """Tell the others that no more messages will come."""
        if not self._has_left and os.getpid() == self._pid:
            self._has_left = True
            self._post(None)
            self.flush()

    def _start(self, operation: Any, data: Tensor, tag: int, wait: _Wait) -> Any:
        try:
            return operation([data], wait.peer, tag)
        except RuntimeError:  # the peer's process has gone
            self._give_up(Deadlock("left", (wait.call,), wait.peer))

    def _finish(self, work: Any, wait: _Wait) -> None:
        # While another thread of the job's waits, the main one may yet release the peers. Autograd's is a dummy.
        thread = threading.current_thread()
        is_whole_process = thread is threading.main_thread() or isinstance(thread, threading._DummyThread)
        try:
            if is_whole_process:
                self._wait = wait
            work.wait()
        except RuntimeError:
            self._give_up(Deadlock("left", (wait.call,), wait.peer))
        finally:
            if is_whole_process:
                self._wait = None

    def _give_up(self, stall: Deadlock) -> None:
        self._observer.met(stall)
        self._observer.end(stall)

    def _post(self, wait: _Wait | None) -> None:
        post = _Post(self._counts.copy(), wait, self._has_left)
        if wait is None or wait is self._wait:  # the counts are those of this very wait
            self.shared_store.set(f"post of {self._rank}", pickle.dumps(post))  # type: ignore[arg-type]

    def _watch(self) -> None:
        seen = posted = None
        while not self._has_left or self._sends or self._wait:
            time.sleep(_WATCH_SECONDS)
            earlier, seen = seen, self._wait
            if seen is not None and seen is earlier:
                if seen is not posted:
                    self._post(posted := seen)
                if stall := self._follow(seen):
                    self._give_up(stall)

    def _follow(self, wait: _Wait) -> Deadlock | None:
        """Old posts do no harm: the first rank of a ring to go on would have needed a message from another of them."""
        calls = {self._rank: wait.call}
        while self.shared_store.check([key := f"post of {wait.peer}"]):
            post: _Post = pickle.loads(self.shared_store.get(key))
            if post.counts[wait.count] >= wait.number:
                break
            if post.has_left and len(calls) == 1:
                return Deadlock("left", (wait.call,), wait.peer)
            if wait.peer == self._rank:
                return Deadlock("deadlock", tuple(calls[rank] for rank in sorted(calls)))
            if post.wait is None or wait.peer in calls:  # then it is for those further on to tell
                break
            calls[wait.peer], wait = post.wait.call, post.wait
        return None


def _tensor(data: bytearray) -> Tensor:
    return torch.frombuffer(data, dtype=torch.uint8).to(CPU)
