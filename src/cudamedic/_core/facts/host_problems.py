"""What the launcher saw of the place where a job ran, as far as that can spoil a rehearsal."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HostProblems:
    address_space_bytes: int | None = None  # the lower of `ulimit -v` and `ulimit -d`, if either is set
    output_was_closed: bool = False  # whatever read the job's output has gone, as `head` does
    left_running: tuple[int, ...] = ()  # the processes that outlived the job's first one, and were killed
    had_unwatched_process: bool = False  # one that lacked the probe asked for a GPU, and was refused
    start_failure: str = ""  # the error that kept cudamedic from starting in one of the job's Pythons
    cpu_limit_seconds: int | None = None  # `ulimit -t`, if it is set
