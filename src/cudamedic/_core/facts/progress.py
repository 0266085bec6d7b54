"""How far one process of a rehearsal has got, and what it left out on the way."""

from dataclasses import dataclass

from .context import Place


@dataclass(frozen=True)
class DatasetUse:
    place: Place | None  # of its loader
    samples_read: int  # each counts once
    samples: int | None
    batches: int = 0  # that the job took, in all passes
    unread: int = 0  # the samples that a real run may meet, and that nothing has read
    seconds_to_read: float | None = None  # those
    is_endless: bool = False
    longest: int = 0  # of the sequences in its batches


@dataclass(frozen=True)
class LoopLength:
    place: Place
    length: int


@dataclass(frozen=True)
class KeptTrue:
    """The user's variables and attributes, by name, that the jumps cannot have left short."""

    counters: tuple[str, ...] = ()  # each jump has moved them on
    arrays: tuple[str, ...] = ()  # no write to an item changes their size


@dataclass(frozen=True)
class Jump:
    """All the jumps in one loop."""

    place: Place
    iterations: int
    stack: tuple[Place, ...]  # the user's lines that were running the loop


@dataclass(frozen=True)
class Draw:
    """An extreme of the random numbers that a jump passes over, which the job was handed beforehand."""

    place: Place
    value: float
    is_sure: bool  # a real run draws it, or one still further out, many times
    streak: int = 0  # so many numbers of one step were all at least `value`; if it is negative, at most
    is_repeated: bool = False  # it came twice in a row


@dataclass(frozen=True)
class EarlyExit:
    """A training loop that was left before its last iteration, once some placeholder had been read."""

    place: Place
    steps: int  # by then
    is_by_metric: bool  # a library has said so; otherwise the source must tell


@dataclass(frozen=True)
class Progress:
    """A step is a backward pass that trains, or in a job that has none, a call of a model."""

    gear: str = "rehearsing"  # or "replaying", "jumping", or "waiting" if it has long taken no step
    rehearsed_steps: int = 0
    replayed_steps: int = 0
    jumped_steps: int = 0
    steps_left: int | None = None  # in the loops that are running
    seconds_left: float | None = None  # to replay those
    optimizer_steps: int = 0
    evaluations: int = 0
    checkpoints: int = 0
    datasets: tuple[DatasetUse, ...] = ()
    reused_batches: int = 0  # given again in a later epoch, in the place of newly loaded ones
    loops: tuple[LoopLength, ...] = ()  # those that hold collectives
    never_ran: tuple[Place, ...] = ()
    jumps: tuple[Jump, ...] = ()
    kept_true: KeptTrue = KeptTrue()
    obstacle: str = ""  # why the latest jump could not be made
    extreme_draws: int = 0
    unpassed_draw: Draw | None = None  # the job failed on it, or a loop ended early
    unrehearsed_second_graph: Place | None = None  # `create_graph` there has met only replayed calls
    unseen_growth_bytes: int = 0  # what the iterations that were jumped over would have left on the GPUs
    early_exits: tuple[EarlyExit, ...] = ()

    @property
    def steps(self) -> int:
        return self.rehearsed_steps + self.replayed_steps + self.jumped_steps


@dataclass(frozen=True)
class Stop:
    """The probe ended the process."""

    place: Place | None
    time: float
    is_endless_loop: bool  # in which nothing new can happen; otherwise only memory mattered, and enough has been seen
