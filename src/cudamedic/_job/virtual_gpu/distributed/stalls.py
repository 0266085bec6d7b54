"""The ways in which ranks wait for each other for ever, and who hears of it."""

import os
import sys
import threading
import traceback
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

from ...._core.tracebacks import is_ours
from .calls import CollectiveCall


@dataclass(frozen=True)
class Deadlock:
    # The calls do not match; a rank has left; each waits for another in a different group; two are on one GPU.
    kind: Literal["mismatch", "left", "deadlock", "same-gpu"]
    calls: tuple[CollectiveCall, ...]
    absent: int | None = None  # the rank that has left


class RankObserver:
    """What the ranks tell whoever watches them. This one does what NCCL's watchdog would, without the long wait."""

    # Whether groups that the job itself gave to gloo are checked too.
    follows_gloo = False

    def joining(self, rank: int, world_size: int) -> None:
        """The process is about to wait for the other ranks."""

    def joined(self, rank: int, world_size: int, shared_store: Any) -> None:
        """`shared_store` is a store that all ranks share, or None if there are no others."""

    def locate(self) -> Any:
        """Where the job is. It must be fit for pickling."""

    def called(self, call: CollectiveCall) -> None:
        """A collective has passed torch's checks."""

    def pretended(self, call: CollectiveCall) -> None:
        """It should have brought values that only a pretended rank has."""

    def met(self, stall: Deadlock) -> None:
        """The job is about to be refused or ended for it."""

    def end(self, stall: Deadlock) -> NoReturn:
        main_frame = sys._current_frames().get(threading.main_thread().ident or 0)
        stack = [entry for entry in traceback.extract_stack(main_frame) if not is_ours(entry.filename)]
        sys.stdout.flush()
        os.write(2, "".join([*traceback.format_list(stack), describe(stall)]).encode(errors="replace"))
        os._exit(1)


def describe(stall: Deadlock) -> str:
    parts = [f"rank {call.rank} calls {call.name}({_arguments(call)})" for call in stall.calls]
    if stall.absent is not None:
        parts.append(f"rank {stall.absent} has left")
    return f"cudamedic: this collective would never end: {'; '.join(parts)}\n"


def _arguments(call: CollectiveCall) -> str:
    sizes = [f"{elements:,} {dtype}" for elements, dtype in call.amount[:3]]
    return ", ".join([*sizes, *([f"on GPU {call.gpu}"] if call.gpu is not None else [])])
