"""What the modules of `integrations` may use and add to. It imports no torch."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from .._core.facts.trials import Blocks
    from .operators.costs import Budget
    from .operators.listener import Listener
    from .operators.skipping.placeholders import Unknowns


class LoopFollower(Protocol):
    """Has the outermost loops of a method followed as the user's own are, so that they can jump.

    Each function gets the method's frame: `length` as a `while` loop starts, and the other once a loop is left.
    """

    def __call__(self, method: Any, *, length: Any = None, has_stopped_early: Any = None) -> None: ...


class Executor(Protocol):
    """What gives a job's operators their values: on virtual GPUs, or in the CPU fallback."""

    listener: "Listener"
    budget: "Budget | None"  # None if every value is computed

    @property
    def unknowns(self) -> "Unknowns": ...


executor: Executor | None = None  # once torch has been imported, if it can be used
follow_loops: LoopFollower = lambda method, **_: None  # noqa: E731  (only a rehearsal follows any)
# Each gives the labels in a library's running frames, from which skipped values choose those that reach the loss.
label_sources: list[Callable[[], Iterator[Any]]] = []
# Each may know a loader that only borrows torch's iterators: its true self, its batch size and its number of samples.
loader_readers: list[Callable[[Any], tuple[Any, int | None, int] | None]] = []
# Each may know how a model is checkpointed.
block_finders: list[Callable[[Any], "Blocks | None"]] = []
