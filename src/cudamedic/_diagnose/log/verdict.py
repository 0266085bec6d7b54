"""From logs to a report. A failure that no rule knows is inconclusive, unless it is plainly not about CUDA."""

import re
from collections.abc import Sequence

from ..._core.facts.log import Log, Message
from ..._core.findings import Report, Verdict
from ..._core.results.inputs import Inputs
from ..._core.wording import counted, listed
from ..causes.shared.log_claim import ANY_FAILURE, LIKELY, PROVEN
from ..causes.shared.log_symptoms import symptom
from . import merging, noise, ranking
from .node_summary import TIMEOUT, Ending, NodeSummary, ending_of
from .ranking import Case, quote

_ABOUT_CUDA = re.compile(
    r"(?<![\w/.\\'-])(lib)?(cuda|cu(dnn|blas|solver|sparse|fft|rand)|nccl|nvml|nvrtc|gpu|hip|triton)", re.IGNORECASE
)
_LOGGED_FAILURE = re.compile(
    r"(?i:cuda|cudnn|cublas|nccl) ?(?i:runtime |driver )?(?i:error|failure)\b ?[:('\d]|CU(?:DNN|BLAS"
    r"|SOLVER|FFT)_STATUS_(?!SUCCESS)"
    r"|CUDA_ERROR_|NVRM: Xid|Segmentation fault|core dumped|SIGSEGV|SIGABRT|Fatal Python error|nvcc fatal"
    r"|nvcc\S* failed"
)
_FAILED = re.compile(r"fail|cannot|could not|unable|not found|invalid", re.IGNORECASE)
_MAX_NOTES = 4
_MAX_ECHO_DISTANCE_LINES = 300  # an error much further back is one that the job survived
_COLLECT = "run `cudamedic env` on that machine, or the job again with `CUDA_LAUNCH_BLOCKING=1`"


def diagnose(inputs: Inputs) -> Report:
    """Names the root cause in some logs and saved reports, read together."""
    accounts = [NodeSummary(name, report, ending_of(report)) for name, report in inputs.reports]
    if inputs.log:
        accounts.append(judge(inputs.log, inputs.log_names[0] if len(inputs.log_names) == 1 else "the logs"))
    return merging.merge(accounts, inputs.empty_names) if inputs.reports else accounts[0].report


def judge(log: Log, name: str) -> NodeSummary:
    roots = ranking.cases(log)
    explained = {id(message) for case in roots for message in (case.message, *case.consequences)}
    rest = [message for message in log.messages if id(message) not in explained and not noise.harmless(message, log)]
    echoes = [message for message in rest if noise.is_echo(message)]
    rest = [message for message in rest if not noise.is_echo(message)]
    unknown = [message for message in rest if _is_unknown_failure(message) or _is_last_word_of_nccl(message, log)]
    ordinary = [message for message in rest if message.standing == "raised" and not _is_unknown_failure(message)]
    followers = [case for case in roots if _is_explained_by(case, ordinary + unknown)]
    echoes += [case.message for case in followers]
    roots = [case for case in roots if case not in followers]

    findings = ranking.findings(roots)
    verdict, summary = _verdict(log, roots, unknown, ordinary, echoes)
    is_explained = bool(roots or ordinary or unknown)
    notes = [
        *_lines("the log also has an error that is not about CUDA", ordinary[not roots and not unknown :]),
        *_echoes(echoes if is_explained else []),
        *_noise(log),
    ]
    gaps = [*_lines("an error that cudamedic does not know", unknown[not roots :]), *log.gaps]
    not_checked = ([summary] if verdict == "inconclusive" else []) + gaps
    report = Report("explain", verdict, summary, "", findings, notes=(*notes,), not_checked=(*not_checked,))
    if any(case.cause != TIMEOUT for case in roots):
        return NodeSummary(name, report, "cause", is_log=True)
    ending: Ending = "unknown" if unknown or ordinary else "echo" if roots or echoes else "sound"
    return NodeSummary(name, report, ending, is_log=True)


def _is_explained_by(case: Case, errors: Sequence[Message]) -> bool:
    """An error that no rule knows can be a root too: the ranks that wait for a crashed one time out, or are killed."""
    if symptom(case.message) and case.claim.weight < PROVEN and any(error.assertion for error in errors):
        return True
    spot = case.message.spot
    crashes = (error for error in errors if error.frames and error.kind != "KeyboardInterrupt" and not error.setting)
    return case.claim.follows is ANY_FAILURE and any(
        crash.spot.log != spot.log or 0 < spot.line - crash.spot.line < _MAX_ECHO_DISTANCE_LINES for crash in crashes
    )


def _is_last_word_of_nccl(message: Message, log: Log) -> bool:
    """NCCL reports its errors as warnings. It also warns of optional libraries, and of trouble that it gets over."""
    if not (message.says("NCCL WARN") and _FAILED.search(message.text)) or message.says("libib", "plugin"):
        return False
    return not log.trains_after(message.spot) and not any(other.frames for other in log.messages)


def _is_unknown_failure(message: Message) -> bool:
    if message.standing == "mentioned" and message.kind.endswith("Error"):
        return bool(_ABOUT_CUDA.search(message.text) or (message.kind == "RuntimeError" and message.text))
    if message.standing != "raised":
        is_reported = message.standing == "logged" and not message.is_warning and message.level != "info"
        is_error = message.level == "error" and _FAILED.search(message.text) and _ABOUT_CUDA.search(message.text)
        return bool(message.assertion or (is_reported and (is_error or _LOGGED_FAILURE.search(message.text))))
    if noise.only_quotes(message) or message.kind in ("ModuleNotFoundError", "KeyboardInterrupt", "AttributeError"):
        return False
    is_torchs = message.kind in ("RuntimeError", "ImportError", "OSError") and (
        "/torch/lib/" in message.text.replace("\\", "/")
        or (bool(message.frames) and "/torch/" in message.frames[-1].path and "Errno" not in message.text)
    )
    return (
        not message.kind
        or message.kind.startswith(("Dist", "Accelerator", "OutOfMemory", "what"))
        or bool(_ABOUT_CUDA.search(message.text))
        or message.is_within("torch/cuda/", "torch/utils/cpp_extension")
        or (is_torchs and not message.is_within("torch/serialization", "torch/hub"))
    )


def _verdict(
    log: Log, roots: Sequence[Case], unknown: Sequence[Message], ordinary: Sequence[Message], echoes: Sequence[Message]
) -> tuple[Verdict, str]:
    if roots:
        first = roots[0]
        others = f"; and {counted(len(roots) - 1, 'other cause')}" if len(roots) > 1 else ""
        doubt = "the log cannot decide, but " if first.claim.weight < LIKELY else ""
        return "fail", f"{doubt}{first.claim.headline}{others}"
    if unknown:
        first_unknown = next((message for message in unknown if message.text), unknown[0])
        if not first_unknown.kind and not first_unknown.text:
            return "inconclusive", f"a traceback is cut off before its error ({first_unknown.spot}): give the whole log"
        cited = f"({first_unknown.spot}): {quote(first_unknown)}"
        return "inconclusive", f"cudamedic does not know this error {cited}; {_COLLECT}"
    if ordinary:
        error = ordinary[0]
        place = f" at {error.place.file}:{error.place.line}" if error.place else ""
        return "pass", f"no CUDA error, but an ordinary Python error{place} ({error.spot}): {quote(error)}"
    if echoes:
        advice = "give every rank's log, with standard error"
        return "inconclusive", f"a process failed, but its own error is not here ({echoes[0].spot}): {advice}"
    if log.gaps:
        return "inconclusive", f"no CUDA error in what could be read, which leaves out {log.gaps[0]}"
    return "pass", f"no CUDA error in {counted(log.line_count, 'line')}"


def _lines(introduction: str, messages: Sequence[Message]) -> list[str]:
    distinct = {message.kind or message.text: message for message in reversed(messages) if message.kind or message.text}
    shown = list(reversed(distinct.values()))[:_MAX_NOTES]
    return [f"{introduction} ({message.spot}): {quote(message)}" for message in shown]


def _echoes(messages: Sequence[Message]) -> list[str]:
    firsts = {message.kind: message for message in reversed(messages) if message.kind}
    names = [f"{kind} ({message.spot})" for kind, message in reversed(firsts.items())][:_MAX_NOTES]
    return [f"only the echo of a failure elsewhere: {listed(names)}"] if names else []


def _noise(log: Log) -> list[str]:
    kinds: dict[str, Message] = {}
    for message in log.messages:
        if message.level != "info" and (what := noise.harmless(message, log)):
            kinds.setdefault(what, message)
    return [f"harmless ({message.spot}), {what}: {quote(message)}" for what, message in kinds.items()]
