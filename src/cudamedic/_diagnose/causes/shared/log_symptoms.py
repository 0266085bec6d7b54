"""Errors that name no cause. A kernel fails in the background, and whichever call comes next reports it."""

import re
from collections.abc import Mapping, Sequence

from ...._core.facts.log import Log, Message
from ...._core.findings import Fix
from .log_claim import ENVIRONMENT, Claim, rehearsal

_SYMPTOMS = {
    "assert": ("device-side assert triggered", "cudaErrorAssert"),
    "cudnn-start": ("CUDNN_STATUS_NOT_INITIALIZED", "CUDNN_STATUS_ALLOC_FAILED", "_DEVICE_ALLOCATION_FAILED"),
    "cudnn-run": ("CUDNN_STATUS_EXECUTION_FAILED", "CUDNN_STATUS_MAPPING_ERROR", "CUDNN_STATUS_INTERNAL_ERROR"),
    "cudnn-search": ("unable to find a valid cuDNN algorithm", "unable to find an engine", "no valid convolution algo"),
    "cublas-start": (
        *("CUBLAS_STATUS_NOT_INITIALIZED", "CUBLAS_STATUS_ALLOC_FAILED"),
        *("cublas runtime error : library not initialized", "cublas runtime error : resource allocation failed"),
    ),
    "cublas-run": (
        *("CUBLAS_STATUS_EXECUTION_FAILED", "CUBLAS_STATUS_INTERNAL_ERROR", "CUBLAS_STATUS_MAPPING_ERROR"),
        *("the GPU program failed to execute", "an access to GPU memory space failed"),
    ),
    "cublas-value": ("CUBLAS_STATUS_INVALID_VALUE",),
    "launch": ("unspecified launch failure", "CUDA error: unknown error", "an illegal instruction was encountered"),
    "nccl": ("unhandled cuda error", "ncclUnhandledCudaError"),
}
HIDDEN_CAUSES = ENVIRONMENT | {
    *("label-out-of-range", "index-out-of-range", "probability-out-of-range", "non-finite", "illegal-memory-access"),
    *("oom-capacity", "oom-occupied", "oom-fragmentation", "oom-huge-allocation", "stray-context", "memory-growth"),
    *("library-missing", "library-conflict", "cudnn-mismatch", "launch-timeout", "device-busy", "duplicate-gpu"),
    *("device-mismatch", "unregistered-tensor", "shape-mismatch", "invalid-device", "shared-memory"),
}
ASSERTION_ADVICE = (
    "changing the batch size, or freeing memory: this is a bad value, not a shortage",
    "trying again in the same process: after a failed assertion every CUDA call fails, so restart the kernel",
)


def symptom(message: Message) -> str | None:
    if message.is_warning and not message.says("CUDA warning"):  # cuDNN warns of plans that it then replaces
        return None
    return next((name for name, phrases in _SYMPTOMS.items() if message.says(*phrases)), None)


def shown_source(log: Log, pattern: str) -> str | None:
    """A line that matches, among those that the symptoms' tracebacks show. The fault lies just before a symptom."""
    for message in filter(symptom, log.messages):
        for frame in reversed(message.frames):
            lines = [frame.place.source, frame.place.function, *(frame.nearby.splitlines() if frame.is_users else [])]
            if found := next((line for line in lines if re.search(pattern, line, re.IGNORECASE)), None):
                return found
    return None


def suspect(
    message: Message,
    log: Log,
    weights: Mapping[str, int],
    headline: str,
    fixes: Sequence[Fix],
    clue: str | None = None,
    clue_weight: int = 0,
) -> Claim | None:
    """A guess at a symptom. `weights` holds the symptoms that this cause can give; a clue adds its own weight."""
    weight = weights.get(symptom(message) or "")
    if weight is None or ("assert" not in weights and log.saying(*_SYMPTOMS["assert"])):
        return None
    test = rehearsal(message, log, "rehearse the job: it stops at the true line and shows the bad value")
    evidence, weight = ([clue], weight + clue_weight) if clue else ([], weight)
    advice = ASSERTION_ADVICE if symptom(message) == "assert" else ()
    return Claim(headline, fixes, evidence, weight, advice, follows=HIDDEN_CAUSES, test=test)


def asserted(message: Message) -> list[str]:
    """Evidence for a kernel's own assertion, which is the root of whatever Python raises next."""
    if message.assertion is None:
        return []
    where = f" in {message.assertion.file}" if message.assertion.file else ""
    return [f"a kernel{where} checked this and failed; the traceback shows a later line, where CUDA was next called"]
