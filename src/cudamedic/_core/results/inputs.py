"""What `explain` is given, once it has been read."""

from dataclasses import dataclass

from ..facts.log import Log
from ..findings import Report


@dataclass(frozen=True)
class Inputs:
    log: Log | None  # all the logs together
    log_names: tuple[str, ...]
    reports: tuple[tuple[str, Report], ...]  # each with its file's name
    empty_names: tuple[str, ...]
