"""What the guard tells of one run."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from . import journal

Kind = Literal["request", "command", "connection", "datagram", "vacant", "read-back", "signal", "bypass"]
_KINDS: dict[str, Kind] = {
    journal.REQUEST: "request",
    journal.COMMAND: "command",
    journal.CONNECTION: "connection",
    journal.DATAGRAM: "datagram",
    journal.VACANT: "vacant",
    journal.READ_BACK: "read-back",
    journal.SIGNAL: "signal",
    journal.BYPASS: "bypass",
}


@dataclass(frozen=True)
class Withheld:
    """Something that did not leave the job. `journal` describes the kinds."""

    kind: Kind
    text: str
    host: str = ""  # what `--allow-host` would take, if that would let it through
    file: str = ""  # with `line`, the user's code that got a made-up answer
    line: int = 0


@dataclass(frozen=True)
class GuardSummary:
    enforced: bool  # the kernel stood behind the overlay; otherwise the guard was best effort, or off
    held_back: tuple[str, ...] = ()  # files written or deleted, as the job named them
    downloads_kept: tuple[str, ...] = ()  # in the Hugging Face cache
    downloads_cached: int = 0  # how many are in cudamedic's own
    withheld: tuple[Withheld, ...] = ()
    trackers_off: tuple[str, ...] = ()  # those that the job imported
    scratch_full: bool = False
    is_in_python: bool = False  # only Python's own writes were held back
    why_not_kept: str = ""  # if `--keep-writes` was given, and the files are held back all the same
    set_aside_in: str = ""  # where copies of them are then


def find_withheld(records: Iterable[journal.Record]) -> tuple[Withheld, ...]:
    records = list(records)
    own_ports = {record.text for record in records if record.kind == journal.REACHED}
    found = []
    for record in records:
        kind = _KINDS.get(record.kind)
        if kind in ("connection", "datagram", "vacant"):
            if kind != "vacant" or record.text.rpartition(":")[2] not in own_ports:  # it only came too early
                found.append(Withheld(kind, record.text, record.text))
        elif kind in ("signal", "bypass"):
            found.append(Withheld(kind, record.text))
        elif kind:
            host, _, text = record.text.partition(" ")
            found.append(Withheld(kind, text, host, record.path, record.numbers[0]))
    return tuple(dict.fromkeys(found))
