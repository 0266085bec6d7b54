"""The shapes of a cause's rules, and of its patcher. Only the type checker imports this."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

from ..._core.facts.log import Log, Message
from ..._core.findings import Finding
from ..edits.edits import Candidate
from ..edits.fault import Fault
from .shared.log_claim import Claim

Facts = TypeVar("Facts", contravariant=True)


class CauseRule(Protocol[Facts]):
    def __call__(self, facts: Facts, /) -> Finding | None: ...


class LogRule(Protocol):
    def __call__(self, message: Message, log: Log, /) -> Claim | None: ...


class Patcher(Protocol):
    def __call__(self, fault: Fault, /) -> Iterable[Candidate]: ...
