"""Records the exception that ends a process, or that ends its work although the job catches it."""

import contextlib
import dataclasses
import dis
import itertools
import os
import sys
import time
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from ...._core.facts import Failure, StackContext
from ...._core.patching import Function, Undo, relays_errors, replace
from ...._core.source import syntax
from ...._core.tracebacks import entries, hide_our_frames, is_ours, runs_library
from .. import frames
from ..recorder import Recorder
from ..tracking import guesses
from ..work_meter import Meter

Inspect = Callable[[BaseException, list[frames.Position], Failure], Failure]

_MAX_MESSAGE_CHARACTERS = 200_000  # one about a checkpoint names every key
_ATTRIBUTE = "_cudamedic_failure"
_NEXT_BATCH = "torch.utils.data.dataloader", "_BaseDataLoaderIter.__next__"
_FETCH = "torch.utils.data._utils.fetch", "_MapDatasetFetcher.fetch"
_SUBSET = "torch.utils.data.dataset", "Subset.__getitem__"
# Our code raises these in the place of torch or of the system, and is no more at fault than they would be.
_RELAYED_KINDS = (RuntimeError, OSError, MemoryError, ImportError, SyntaxError, SystemExit)
_COMPILERS_ERRORS = "torch._dynamo.exc", "torch._inductor.exc"  # they wrap any other, and keep its traceback


class Failures:
    def __init__(self, recorder: Recorder, meter: Meter) -> None:
        self._recorder = recorder
        self._meter = meter
        self._swallowed: Failure | None = None
        self._arithmetic_before_swallowing = 0
        self.inspect: Inspect | None = None  # adds what only torch can tell

    def record(self, error: BaseException, ended_only_a_thread: bool) -> None:
        if isinstance(error, SystemExit):
            if not error.code:
                if self._meter.placeholder_reads and not ended_only_a_thread:
                    self._recorder.record(exit_frames=guesses.frames_of(error))
                return
            error = error.__context__ or error  # the job may have printed the true error, and left
        if isinstance(error, KeyboardInterrupt):
            for place in frames.user_places(_positions(error))[-1:]:
                self._recorder.record(place=place)
            return
        earlier = self._recorder.facts.failure
        if earlier is None or (earlier.ended_only_a_thread and not ended_only_a_thread):
            failure = dataclasses.replace(self.describe(error), ended_only_a_thread=ended_only_a_thread)
            self._recorder.record(failure=failure)
            if self._recorder.facts.rank and not ended_only_a_thread:  # if a peer leaves first, its launcher kills it
                self._recorder.complete()
                self._recorder.save()

    def swallowed(self, is_last_resort: bool) -> None:
        """The hook in a handler that only logs. It matters if the job has lost its training by it."""
        error = sys.exc_info()[1]
        if self.inspect is None or not isinstance(error, Exception):
            return
        positions = _positions(error)
        if self._meter.whole_steps:
            blocks = (b for frame, line in positions for b in _blocks_within(frame, line, positions[0][0]))
            has_lost_training = is_last_resort and any(block in self._meter.training_loops for block in blocks)
        else:
            is_in_a_step = any(frames.runs_forward(frame) or frames.runs_backward(frame) for frame, _ in positions)
            has_lost_training = is_in_a_step or (is_last_resort and isinstance(error, RuntimeError))
        if has_lost_training:
            place = frames.here()
            if self._swallowed is None or self._swallowed.caught_at != place:  # describing is slow
                self._swallowed = dataclasses.replace(self.describe(error), caught_at=place)
            self._arithmetic_before_swallowing = self._meter.arithmetic

    def record_swallowed(self) -> None:
        """At the end: an error is survived only if some work on a GPU came after it."""
        did_nothing_more = self._meter.arithmetic == self._arithmetic_before_swallowing
        if self._swallowed and did_nothing_more and self._recorder.facts.failure is None:
            self._recorder.record(failure=self._swallowed)

    def follow_wrapped_exceptions(self, wrapper: Any) -> list[Undo]:
        """DataParallel and DataLoader turn an exception into text, and raise a new one."""

        def wrap(original: Function, wrapped: Any, exc_info: Any = None, *args: Any, **kwargs: Any) -> None:
            error = (exc_info or sys.exc_info())[1]
            if error is not None:
                with contextlib.suppress(Exception):  # the job's own error must get through
                    setattr(wrapped, _ATTRIBUTE, self.describe(error))
                hide_our_frames(error)
                exc_info = type(error), error, error.__traceback__
            original(wrapped, exc_info, *args, **kwargs)

        def reraise(original: Function, wrapped: Any) -> None:
            try:
                original(wrapped)
            except BaseException as error:
                vars(error)[_ATTRIBUTE] = getattr(wrapped, _ATTRIBUTE, None)
                raise

        return [replace(wrapper, "__init__", wrap), replace(wrapper, "reraise", reraise)]

    def describe(self, error: BaseException) -> Failure:
        positions = _positions(error)
        stack = frames.user_places(positions)
        if inner := vars(error).get(_ATTRIBUTE):
            context = dataclasses.replace(inner.context, stack=stack + inner.context.stack)
            loader = self._inspected(error, positions, inner).loader  # a worker does not know its own
            outer = tuple(frame for frame in guesses.frames_of(error) if frame.is_users)
            changes = {"context": context, "loader": loader, "frames": outer + inner.frames, "printed": _printed(error)}
            return dataclasses.replace(inner, **changes, is_in_loader=_is_in_loader(error, positions))
        if isinstance(error, SyntaxError) and error.filename and error.lineno and frames.is_users[error.filename]:
            stack += (syntax.place(error.filename, error.lineno),)
        raised_in = positions[-1][0] if positions else None
        missing_file = str(error.filename or "") if isinstance(error, FileNotFoundError) else ""
        failure = Failure(
            kind=type(error).__name__,
            message=_message(error)[:_MAX_MESSAGE_CHARACTERS],
            context=StackContext(stack, steps_done=self._meter.steps, library_line=frames.library_line(positions)),
            time=time.time(),
            frames=guesses.frames_of(error),
            is_in_loader=_is_in_loader(error, positions),
            sample_index=_sample_index(positions),
            missing_file=missing_file,
            had_saved_missing_file=bool(missing_file) and os.path.abspath(missing_file) in self._meter.saved_files,
            package=frames.package(raised_in) if raised_in else "",
            is_guards_doing=_is_guards_doing(error),
            is_our_bug=raised_in is not None and _is_our_bug(error, raised_in),
            printed=_printed(error),
        )
        return self._inspected(error, positions, failure)

    def _inspected(self, error: BaseException, positions: list[frames.Position], failure: Failure) -> Failure:
        if self.inspect is not None and not isinstance(error, (SyntaxError, RecursionError, MemoryError)):
            with contextlib.suppress(Exception):  # the job's objects can be anything; the bare failure still stands
                return self.inspect(error, positions, failure)
        return failure


def _positions(error: BaseException) -> list[frames.Position]:
    return [(entry.tb_frame, entry.tb_lineno) for entry in entries(error)]


def _is_in_loader(error: BaseException, positions: list[frames.Position]) -> bool:
    return frames.FROM_LOADER in vars(error) or any(runs_library(frame, *_NEXT_BATCH) for frame, _ in positions)


def _sample_index(positions: list[frames.Position]) -> int | None:
    """What the dataset under torch's subsets was asked for, unless it has changed that variable."""
    stack = itertools.dropwhile(lambda frame: not runs_library(frame, *_FETCH), (frame for frame, _ in positions))
    for frame in stack:
        code = frame.f_code
        if code.co_name == "__getitem__" and code.co_argcount > 1 and not runs_library(frame, *_SUBSET):
            name = code.co_varnames[1]
            stores = (each for each in dis.get_instructions(code) if each.opname.startswith("STORE_FAST"))
            is_changed = not frames.is_torch(frame) and any(name in str(each.argval) for each in stores)
            return index if type(index := frames.variables(frame).get(name)) is int and not is_changed else None
    return None


def _blocks_within(frame: Any, line: int, catching_frame: Any) -> list[tuple[str, int]]:
    """Where each block that the exception has left in this frame begins."""
    file = frame.f_code.co_filename
    blocks = syntax.enclosing(file, line) if frames.is_users[file] else []
    left = [block for block in blocks if frame is not catching_frame or not syntax.spans(block, frame.f_lineno)]
    return [(file, block.lineno) for block in left]  # type: ignore[attr-defined]


def _is_our_bug(error: BaseException, frame: FrameType) -> bool:
    if isinstance(error, RecursionError):  # it comes in any frame, so it goes by whose frames have filled the stack
        stack = [each.f_code.co_filename for each, _ in _positions(error)]
        return sum(map(is_ours, stack)) > len(stack) / 2
    is_wrapped = type(error).__module__ in _COMPILERS_ERRORS
    is_pythons = _message(error).endswith(" during iteration")  # a dict, a set or a deque has changed
    is_relayed = isinstance(error, _RELAYED_KINDS) and not (is_wrapped or is_pythons)
    return is_ours(frame.f_code.co_filename) and not is_relayed and not relays_errors(frame)


def _message(error: BaseException) -> str:
    try:
        return str(error.msg if isinstance(error, SyntaxError) else error)
    except Exception:
        return ""


def _printed(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))[-_MAX_MESSAGE_CHARACTERS:]


def _is_guards_doing(error: BaseException) -> bool:
    if "CUDAMEDIC_GUARD" not in os.environ:
        return False
    from ...._guard.job import is_refusal

    return is_refusal(error)
