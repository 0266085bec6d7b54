"""Asks whether a failure could be the rehearsal's own doing, so that it is not blamed on the job.

A jump leaves lists short. An ordinary exception is doubted if it is of a kind that this causes, and its line uses a
value that the jump can have reached. See placeholders.py for what skipped values can cause.
"""

import ast
import dataclasses
import re
from collections.abc import Iterator

from ..._core import wording
from ..._core.facts import Assertion, Failure, Place, Process
from ..._core.facts.limits import LimitKind
from ..._core.facts.progress import Draw, Jump, KeptTrue
from ..._core.facts.run import Run
from ..._core.findings import Finding
from ..._core.source import syntax
from ..._core.source.taint import Taint, Taints, reaches
from ..._core.source.variables import ADDERS, name_of
from ..causes.shared import compiled
from . import placeholders

# These talk to the driver themselves, in ways that are not answered.
_GPU_COMPILERS = {"triton", "cupy", "cupy_backends", "pycuda", "numba", "tensorrt"}
# The virtual driver fails only where a real one is known to. Any other failure of a CUDA library is its own gap.
_LIBRARY_ERROR = re.compile(
    r"CUDA (driver )?error|CU(DNN|BLAS|SOLVER|SPARSE)_STATUS|cuFFT error|NCCL|nvrtc|cuDNN Frontend"
)
_TRUE_TO_LIFE = re.compile(
    r"out of memory|device-side assert|invalid (device|configuration)|initialization error|is capturing|during capture"
)
# bitsandbytes has no binary for this machine's torch or processor.
_NO_BINARY = re.compile(r"(?i)CPU-only version|CUDA SETUP|native (code|library|method)|CUDA VERSION MISMATCH|cublasLt")
_UNSUPPORTED = re.compile(r"(?i)not.supported|NCCL|CUDA error|cusolver")
_NO_TOOLKIT = re.compile(
    r"CUDA_HOME environment variable is not set|Ninja is required|nvcc: not found|cannot find -lcud"
    r"|detected CUDA version .* mismatches|(?i:unable to (compile cuda|JIT load))"
)
_MET_BY_DYNAMO = re.compile(r"(?s)(part of |from user code.*)_cudamedic|from user code.*cudamedic/_(job|core)/")
_NO_HOST_COMPILER = re.compile(r"InvalidCxxCompiler|CppCompileError|Cannot find ptxas|Failed to find C compiler")
# A library that refuses a tracked counter's type raises another error, or names a type in it.
_ABOUT_VALUES = {"ValueError", "IndexError", "ZeroDivisionError", "OverflowError"}
_NAMES_A_TYPE = re.compile(r"(?i)type|class|Tracked|\b(int|integer|float)s?\b")
_JOINS = {"cat", "concat", "concatenate", "stack", "vstack"}
_GPU = re.compile(r"(?i)\.to\([^)]*(cuda|device|rank)")
_CHECKPOINT = re.compile(r"\.(pt|pth|ckpt|bin|safetensors|tar|pkl|npz?|npy)\b|checkpoint|best")


def our_limit(run: Run) -> str | None:
    """Why the job's failure says nothing of the job, or None."""
    failure = run.failure
    has_failed = bool(failure or run.assertion or run.ending.exit_code)
    has_left_in_c = run.ending.exit_code > 0 and not run.failed_process and not run.assertion
    for limit in run.limits:
        if limit.kind == LimitKind.UNUSABLE_TORCH:
            return limit.name
        if limit.kind == LimitKind.ADDRESS_SPACE and has_failed:
            return "the host ran out of address space for the virtual GPU's memory: raise `ulimit -v`"
        if limit.kind == LimitKind.CALL and (_UNSUPPORTED.search(failure.message) if failure else has_left_in_c):
            return f"the virtual GPU does not support `{limit.name}`, so the job could not go on"
        if limit.kind == LimitKind.EAGER and run.starved_process:
            return f"the job ran out of memory, but a compiled graph ran unfused, which takes more ({limit.name})"
        if limit.kind == LimitKind.RUNTIME and has_failed:
            return f"`{limit.name}` has a CUDA runtime of its own, which cannot use the virtual GPU"
        if limit.kind == LimitKind.KERNEL and failure and failure.kind == "AssertionError" and not run.assertion:
            return f"a check failed after `{limit.name}` was not computed, so its values may not be real"
    if run.crash and run.crash.is_in_our_code and run.ending.exit_code:
        return "the interpreter crashed inside cudamedic's virtual GPU"
    if failure is None or run.assertion:
        return None
    if failure.is_guards_doing:
        return f"the rehearsal held back a write or an upload, and the job could not go on ({wording.message(failure)})"
    if (
        (failure.package in _GPU_COMPILERS and not compiled.is_true_of_the_card(failure))
        or (failure.package == "bitsandbytes" and _NO_BINARY.search(failure.message))
        or (_LIBRARY_ERROR.search(failure.message) and not _TRUE_TO_LIFE.search(failure.message))
    ):
        return f"the job needs something that the virtual GPU lacks ({wording.message(failure)})"
    if _NO_TOOLKIT.search(failure.message) and not run.is_this_machine:
        return "the job compiles a CUDA extension, and this machine has no toolkit that can build it"
    if _MET_BY_DYNAMO.search(failure.message) or _NO_HOST_COMPILER.search(failure.message):
        return f"the job's code could not be compiled in a rehearsal here ({wording.message(failure)})"
    if failure.is_our_bug:
        return f"cudamedic itself failed ({wording.message(failure)})"
    if failure.kind == "MemoryError" or "DefaultCPUAllocator" in failure.message:
        return f"this machine ran out of host memory ({wording.message(failure)})"
    return None


def doubt(run: Run) -> str | None:
    """Why a job that has ended well may yet fail on a GPU."""
    if limit := run.limit(LimitKind.CPU_REFUSED):
        return f"the CPU refuses the values given to {limit.name}{wording.at_if_known(limit.place)}, and CUDA may too"
    jumps = (jump for process in run.processes for jump in process.progress.jumps)
    if place := next((place for jump in jumps for place in _short_uploads(jump)), None):
        return f"what a loop gathered was too small{wording.at_if_known(place)}, since that loop jumped: use `--full`"
    if place := next(filter(None, (each.progress.unrehearsed_second_graph for each in run.processes)), None):
        return f"the second derivative{wording.at_if_known(place)} was taken of a call that was replayed: use `--full`"
    if draw := unpassed_draw(run):
        return f"a loop ended early when {_drawn(draw)}, and the rest of it never ran: use `--full`"
    return None


def unpassed_draw(run: Run) -> Draw | None:
    return next(filter(None, (process.progress.unpassed_draw for process in run.processes)), None)


def with_draw(run: Run, finding: Finding) -> Finding:
    """Of an error."""
    if (draw := unpassed_draw(run)) is None:
        return finding
    chance = "a real run is sure to get" if draw.is_sure else "a real run may get"
    return dataclasses.replace(finding, evidence=(*finding.evidence, f"it came when {_drawn(draw)}, which {chance}"))


def _drawn(draw: Draw) -> str:
    value = f"{draw.value:,}" if isinstance(draw.value, int) else f"{draw.value:.3g}"
    if draw.streak:
        side = "at least" if draw.streak > 0 else "at most"
        return f"the {abs(draw.streak)} random numbers of one step at {wording.at(draw.place)} were all {side} {value}"
    return f"the random number at {wording.at(draw.place)} was {value}{' twice in a row' if draw.is_repeated else ''}"


def _short_uploads(jump: Jump) -> Iterator[Place]:
    """Where the tensors that a loop has listed are joined, and go to a GPU. All of them may not fit there."""
    file = jump.place.file
    loops, tree = syntax.enclosing(file, jump.place.line)[-1:], syntax.parse(file)
    inside = {node for loop in loops for node in ast.walk(loop) if isinstance(node, ast.Call)}
    lists = {name_of(getattr(call.func, "value", call)) for call in inside if name_of(call.func) in ADDERS} - {""}
    calls = [node for node in (ast.walk(tree) if tree else ()) if isinstance(node, ast.Call) and node not in inside]
    joins = [call for call in calls if name_of(call.func) in _JOINS and call.args and name_of(call.args[0]) in lists]
    taints = Taints((), (), made_up=[syntax.place(file, call.lineno) for call in joins])
    for call in calls:
        is_upload = name_of(call.func) == "cuda" or (name_of(call.func) == "to" and _GPU.search(ast.unparse(call)))
        if is_upload and taints.of(getattr(call.func, "value", call)) & Taint.SIZE:
            yield syntax.place(file, call.lineno)


def artefact(process: Process, failure: Failure, *, is_about_sizes: bool) -> str | None:
    """The options that would clear the rehearsal of having caused an ordinary exception, or None if it is clear."""
    loops = [place for jump in process.progress.jumps for place in jump.stack]
    if failure.met_tracked_counter and (failure.kind not in _ABOUT_VALUES or _NAMES_A_TYPE.search(failure.message)):
        return "--full"
    if failure.missing_file and _CHECKPOINT.search(failure.missing_file) and process.whole_steps:
        is_jumps_doing = bool(loops) and not failure.had_saved_missing_file
        may_be_unsaved = _may_have_missed_saving(process)
    else:
        is_in_model = failure.context.module or failure.context.phase == "backward"
        may_be_short = placeholders.depends_on_values(failure) and not is_in_model
        is_jumps_doing, may_be_unsaved = may_be_short and _is_reached(failure, loops, process.progress.kept_true), False
    options = ["--full"] if is_jumps_doing else []
    if may_be_unsaved or placeholders.led_to_failure(process.guesses, failure, is_about_sizes=is_about_sizes):
        options.append("--values exact")
    return " ".join(options) or None


def _is_reached(failure: Failure, loops: list[Place], kept_true: KeptTrue) -> bool:
    stack = failure.context.stack
    lines = [(place.file, place.line) for place in stack[-1:]]
    running = [each.expression for each in failure.frames if (each.expression.file, each.expression.line) in lines]
    return reaches(stack, failing=running[-1] if running else None, jumped=loops, kept_true=kept_true)


def _may_have_missed_saving(process: Process) -> bool:
    """For a metric's sake. A library's choices are out of sight."""
    progress = process.progress
    is_in_library = any(guess.is_within_call and not guess.is_within_model for guess in process.guesses)
    has_missed = not progress.checkpoints or progress.never_ran or progress.early_exits or is_in_library
    return bool(any(not guess.is_size for guess in process.guesses) and has_missed)


def follows_from_jump(assertion: Assertion, jumps: list[Jump]) -> bool:
    """Whether the indices, or what they index, were gathered by a loop that jumped, as a feature bank is."""
    here = assertion.context.stack
    ended = [place for jump in jumps for place in jump.stack if not _is_within(here, place)]
    made = (tensor.origin for tensor in (assertion.values, assertion.subject) if tensor and tensor.origin)
    return any(reaches([place], jumped=ended) for place in (*here[-1:], *made))


def _is_within(stack: tuple[Place, ...], block: Place) -> bool:
    statements = syntax.enclosing(block.file, block.line)[-1:]
    return any(place.file == block.file and syntax.spans(node, place.line) for node in statements for place in stack)
