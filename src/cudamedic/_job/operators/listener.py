"""What the executor tells whoever watches it."""

import contextlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn, Protocol

from torch import Tensor

from ..._core.errors import ExitCode
from ..._core.facts.limits import UNCOMPUTED, LimitKind
from ..._core.hardware.machine import REFUSAL_VARIABLE
from .assertions import Rule, Violation
from .footprints import Footprint
from .intercept import Arguments, Keywords, Operator

_SPOIL_RESULTS = (*UNCOMPUTED, LimitKind.CALL, LimitKind.ADDRESS_SPACE)


class Sampler(Protocol):
    """Computes a few samples of what is skipped."""

    def before_skipping(self, operator: Operator, args: Arguments, kwargs: Keywords, outputs: list[Tensor]) -> None: ...
    def rows_of(self, tensor: Tensor) -> Tensor | None: ...


class Listener:
    """This one does what a user of a real GPU would expect."""

    # Whether a device-side assertion fails its own call, as with CUDA_LAUNCH_BLOCKING=1.
    is_rehearsal = False
    wants_blocking_launches = False
    sampler: Sampler | None = None  # during a job's first forward pass
    is_uncounted = False  # while operators run only for their values, in memory that the real job would not have

    def __init__(self) -> None:
        self._reported: set[str] = set()
        self._refusal_file = os.environ.get(REFUSAL_VARIABLE, "")

    def ran(self, operator: Operator, args: Arguments, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        """An operator has ended. Those that its kernel called in turn are not told."""

    def ran_routine(
        self,
        operator: Operator,
        args: Arguments,
        inputs: list[Tensor],
        outputs: list[Tensor],
        footprints: list[Footprint],
        was_launched: bool,
    ) -> None:
        """In place of `ran`, for one that has counted, or has given only unknown floats of the common types."""

    def is_replaying(self) -> bool:
        """Whether work that has been rehearsed may be left out."""
        return False

    def left_out_calls(self, count: int) -> None:
        """Each would have been like the model's latest."""

    def stop_replaying(self, *, is_new: bool) -> None:
        """Some work has come that has not been. It is new if it may need more memory than any before."""

    def overwrote_kept_outputs(self) -> None:
        """A CUDA graph has, and torch raises no error."""

    def allocated(self, tensor: Tensor) -> None:
        """An empty tensor was made."""

    def launched(self, name: str, tensors: Sequence[Tensor]) -> None:
        """A kernel from outside torch would have run. It is priced by the bytes of these, its arguments."""

    def skipped(self) -> None:
        """An operator's values were not computed."""

    def read_unknown(self) -> None:
        """A placeholder has left the GPU."""

    def read_guess(self) -> None:
        """It was one that a healthy run need not give, unlike that of `isnan`."""

    def guessed_size(self, made_at: tuple[str, int], *, is_low: bool) -> None:
        """A mask or a count of skipped values, from that file and line, has sized a tensor or chosen a branch."""

    def checked(self, rule: Rule) -> None:
        """A kernel's assertion has held for known values."""

    def asserted(self, operator: Operator, violation: Violation) -> None:
        """A kernel's assertion has failed."""

    def out_of_memory(self, error: RuntimeError) -> bool:
        """An operator found no room. Return true if there is room now, to have it tried again."""
        return False

    def host_is_full(self, reason: str) -> NoReturn:
        """The host has no room for values that must be computed. The process ends, since the job might catch an error.

        The launcher is the one to say why: a test runner may have captured this process's stderr.
        """
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        try:
            descriptor = os.open(self._refusal_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        except OSError:
            descriptor, reason = 2, f"cudamedic: {reason}"
        os.write(descriptor, f"{reason}\n".encode())
        os._exit(ExitCode.INCONCLUSIVE)

    def met_limit(self, kind: LimitKind, name: str) -> None:
        """The job asked for what the virtual GPU cannot do."""
        if kind in _SPOIL_RESULTS and name not in self._reported:
            self._reported.add(name)
            problem = f"cannot run `{name}`; its results are not real"
            if kind == LimitKind.ADDRESS_SPACE:
                problem = "ran out of host address space (see `ulimit -v`)"
            os.write(2, f"cudamedic: the virtual GPU {problem}\n".encode())
