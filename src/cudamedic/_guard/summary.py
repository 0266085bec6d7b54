"""Reads from the journal what did not leave the job."""

from collections.abc import Iterable

from .._core.facts.guard import Kind, Withheld
from . import journal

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
