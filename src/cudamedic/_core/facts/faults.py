"""Exceptions, and values that a kernel refuses."""

from dataclasses import dataclass

from .context import Holder, Module, Place, StackContext, Tensor, TracedFrame
from .memory import OutOfMemory


@dataclass(frozen=True)
class InPlaceChange:
    """A tensor that backward needed was changed in place."""

    shape: tuple[int, ...]
    maker: str  # the operator that made it, if autograd knows
    place: Place | None
    how: str  # the operator, or "optimizer"
    holder: Holder | None


@dataclass(frozen=True)
class OldGraph:
    """The newest part of a loss's graph that was there before the last backward pass."""

    earlier_backward: Place | None
    made_at: Place | None
    call: Place | None  # of the model, if it was made within one
    is_whole: bool  # the loss itself is that old


@dataclass(frozen=True)
class Backward:
    """What led up to a backward pass that failed."""

    change: InPlaceChange | None
    old_graph: OldGraph | None
    last_call: Place | None  # of a model that has weights
    last_call_had_grad_enabled: bool
    last_call_returned_graph: bool
    has_trained_weights: bool


@dataclass(frozen=True)
class Modes:
    """The lines that last did each of these."""

    required_determinism: Place | None = None
    forbade_math_attention: Place | None = None
    put_rnn_in_eval_mode: Place | None = None


@dataclass(frozen=True)
class Loader:
    """The DataLoader that failed, or else the one that gave the last batch."""

    place: Place | None
    batch_size: int | None
    samples: int | None
    workers: int
    data_origin: Place | None  # the line that made the dataset's GPU tensors, if it has any


@dataclass(frozen=True)
class NonFinite:
    """The first operator to make the nan or inf that reached a loss or a weight."""

    value: str  # "nan" or "inf"
    operator: str  # "copy" for data from the CPU, and "optimizer" for its step
    place: Place | None  # in a backward pass, the line of the forward pass that it belongs to
    layer: str
    phase: str
    dtype: str
    count: int
    size: int
    operand_ranges: tuple[tuple[float, float], ...] = ()
    infinity: tuple[str, Place | None] | None = None  # the operator and line that made the inf behind this nan


@dataclass(frozen=True)
class Corruption:
    what: str  # "loss", "weights", or "input" if the arithmetic after it was skipped
    source: NonFinite
    context: StackContext
    losses: tuple[float, ...]  # the last finite ones
    learning_rate: float | None


@dataclass(frozen=True)
class Failure:
    """An exception that ended a process or a thread."""

    kind: str
    message: str
    context: StackContext
    time: float = 0.0
    frames: tuple[TracedFrame, ...] = ()  # outermost first
    is_in_loader: bool = False
    sample_index: int | None = None  # of the sample that its dataset was asked for
    operator: str = ""
    tensors: tuple[Tensor, ...] = ()
    missing_gpu: int | None = None  # a CUDA index that the failing code names and the process lacks
    missing_gpu_origin: Place | None = None
    missing_file: str = ""
    had_saved_missing_file: bool = False  # as a checkpoint, so the job has removed it itself
    package: str = ""  # the one whose code raised it
    out_of_memory: OutOfMemory | None = None  # if that is what it is, or what led to it
    is_guards_doing: bool = False
    met_tracked_counter: bool = False  # a library may have refused the type of a counter that was tracked for a jump
    has_model_guessed: bool = True  # false if no model has read a placeholder since the latest batch was loaded
    is_our_bug: bool = False
    ended_only_a_thread: bool = False
    caught_at: Place | None = None  # set if the job caught it there, but did no more work
    backward: Backward | None = None
    loader: Loader | None = None
    modes: Modes = Modes()
    custom_function: Place | None = None  # the user's `autograd.Function` that was running
    non_finite: NonFinite | None = None  # behind the last such value that the job tested or read
    non_finite_read_at: Place | None = None
    printed: str = ""  # its traceback, for the rules that read logs

    @property
    def place(self) -> Place | None:
        return self.context.place


@dataclass(frozen=True)
class LabelRange:
    smallest: int
    largest: int
    distinct: int


@dataclass(frozen=True)
class Assertion:
    """A kernel was given a value outside [low, high]."""

    kind: str  # "label", "index", "probability", "total" of probabilities, "count" of elements, or "condition"
    operator: str
    condition: str
    value: float
    position: tuple[int, ...]
    count: int  # of the bad values; 0, and no position, if only their range was seen
    low: float
    high: float
    smallest: float
    largest: float
    values: Tensor
    context: StackContext
    subject: Tensor | None = None
    dimension: int = 0
    counts_up: bool = False  # the values are 0, 1, 2 and so on, as positions in a sequence are
    distinct: int = 0  # how many different values there are
    dataset_labels: LabelRange | None = None
    head: Module | None = None  # the layer that made the scores
    is_foreseen: bool = False  # the value was found in the job's data, and skipped values kept it from the kernel
    non_finite: NonFinite | None = None  # if `value` is that
    is_real: bool = False  # a real GPU met it
