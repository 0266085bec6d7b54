"""What a rehearsal of `fix` records beyond the usual: the user's expressions, results, and what is trained."""

from dataclasses import dataclass

from .context import Place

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
    is_frozen: bool = False  # a module that is in evaluation mode, or whose first weight takes no gradient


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
    """One value, summed up."""

    kind: str  # "tensor", "array" (NumPy's) or "number" (Python's)
    dtype: str
    shape: tuple[int, ...]
    norm: float | None = None  # None if it was not computed
    sums: tuple[float, ...] = ()  # along fixed random directions
    checksum: int | None = None  # if all its elements are whole
    too_coarse: tuple[str, ...] = ()  # the float types that would move one of its elements by a half or more


@dataclass(frozen=True)
class Result:
    source: str  # "expression", "weight" after an optimizer's step, or "saved"
    number: int  # of the expression, or of the optimizer
    name: str  # the weight's position, or the checkpoint's key
    turn: int  # which of the evaluations, steps or checkpoints it is, from 1
    digest: Digest
    position: tuple[int, ...]  # empty until a jump, and then the same only in runs that jumped alike
    follows_halves: bool  # the job had computed in 16 bits by then


@dataclass(frozen=True)
class Outcome:
    """What a reference run computed."""

    results: tuple[Result, ...] = ()
    trained_shapes: tuple[tuple[tuple[int, ...], ...], ...] = ()  # for each optimizer, of the weights that it updated
    saved_keys: tuple[str, ...] = ()
    needed_digits: tuple[tuple[int, str], ...] = ()  # an expression, and a type that would lose digits that are used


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
class FixTrace:
    expressions: tuple[Expression, ...] = ()
    trainees: tuple[Trainee, ...] = ()  # in the order in which the optimizers were made
    graphs: tuple[Graph, ...] = ()
    outcome: Outcome | None = None  # only in a reference run
