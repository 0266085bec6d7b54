"""What the modules of `integrations` may use and add to. It imports no torch."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from .._core.facts.trials import Blocks
    from .operators.costs import Budget
    from .operators.listener import Listener
    from .operators.skipping.placeholders import Unknowns


class Executor(Protocol):
    """What gives a job's operators their values: on virtual GPUs, or in the CPU fallback."""

    listener: "Listener"
    budget: "Budget | None"  # None if every value is computed

    @property
    def unknowns(self) -> "Unknowns": ...


# Has the outermost loops of a method followed like the user's own, so that they can jump. A `while` loop may come with
# a function that finds its length from its frame.
follow_loops: Callable[..., None] = lambda _method, _length=None: None  # noqa: E731  (only a rehearsal follows any)
executor: Executor | None = None  # once torch has been imported, if it can be used
# Each gives the labels in a library's running frames, from which skipped values choose those that reach the loss.
label_sources: list[Callable[[], Iterator[Any]]] = []
# Each may know a loader that only borrows torch's iterators: its true self, its batch size and its number of samples.
loader_readers: list[Callable[[Any], tuple[Any, int | None, int] | None]] = []
# Each says, of the frame of a training loop that has just been left, whether a metric stopped it early.
early_stop_readers: list[Callable[[Any], bool]] = []
# Each may know how a model is checkpointed.
block_finders: list[Callable[[Any], "Blocks | None"]] = []
