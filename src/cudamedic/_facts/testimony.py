"""What a rehearsal of `fix` records beyond the usual: the user's expressions, results, and what is trained."""

from dataclasses import dataclass

from .scenes import Place

Span = tuple[int, int, int, int]  # the first line and column and the last, as `ast` counts them


@dataclass(frozen=True)
class Value:
    """What an expression gave. A container is described by the first tensor or module in it."""

    # "tensor", "module", "generator", "optimizer", "loader", "array" (NumPy's), "device", "number" or "other"
    kind: str
    device: str = ""
    dtype: str = ""
    dimensions: int = 0
    has_graph: bool = False
    container: str = ""  # "list", "tuple" or "dict"
    number: int | None = None  # an integer's first value
    birth: int | None = None  # the number of the expression that first gave this very object


@dataclass(frozen=True)
class Expression:
    number: int
    file: str
    span: Span
    count: int  # of its evaluations
    time: int  # of the last, counted in evaluations of any expression
    values: tuple[Value, ...]  # the different ones, with the latest last
    # The widest among its first values: "binary", "whole" or "fractions". Empty unless they are tensors, and known.
    numbers: str = ""


@dataclass(frozen=True)
class Digest:
    """The sums of one result that was computed exactly."""

    place: Place
    caller: Place | None  # the line that called the model
    operator: str
    shape: tuple[int, ...]
    step: int
    is_arithmetic: bool
    total: float
    magnitude: float


@dataclass(frozen=True)
class Trainee:
    """What one optimizer holds."""

    repeated_weights: int = 0
    trained_weights: int | None = None  # those that had a gradient in its first step


@dataclass(frozen=True)
class Graph:
    """What the first backward pass at a line went through."""

    place: Place
    operations: int


@dataclass(frozen=True)
class Testimony:
    expressions: tuple[Expression, ...] = ()
    digests: tuple[Digest, ...] = ()
    trainees: tuple[Trainee, ...] = ()  # in the order in which the optimizers were made
    graphs: tuple[Graph, ...] = ()
