"""Revises the report of a job whose CUDA calls were sent to the CPU: it may fail, but it never passes.

The imitation is incomplete, so a failure counts only if its cause is one that the CPU shows as a GPU would.
"""

import dataclasses
import re

from ..._core import wording
from ..._core.facts import Failure
from ..._core.facts.limits import LimitKind
from ..._core.facts.run import Run
from ..._core.findings import Finding, Report

_OF_VALUES = ("label-out-of-range", "index-out-of-range", "probability-out-of-range", "non-finite")
_CHECKED = {
    *_OF_VALUES,
    *("dtype-mismatch", "amp-misuse", "shape-mismatch", "batchnorm-single-sample", "checkpoint-mismatch"),
    *("inplace-autograd", "backward-twice", "no-grad-path", "script-error"),
}
_CPU_LACKS = re.compile(
    r"(?<!unscale_cuda\") not implemented for '(Half|BFloat16|Complex|Float[48]|UInt)|from the '\w+' backend"
    r"|Unsupported dtype|(?i:mkldnn|onednn|dnnl|primitive descriptor|NNPACK|on (the )?CPU)"
)
_ABOUT_GPUS = re.compile(
    r"(?i)cuda|cudnn|gpu|nccl|gloo|nvidia|nvml|nvcc|nvtx|device|accelerator|\bcpu\b|stream|\bfork|pickle"
    r"|triton|flash.?att|xformers|bitsandbytes|deepspeed|apex|cupy|tensorrt|vllm|transformer_engine"
    r"|No module named '(fcntl|resource|pwd|grp|termios)'"
)
_ASKS_ABOUT_GPUS = re.compile(r"is_cuda|torch\.(cuda|version|backends|accelerator|__version__)|\.device\b|nvidia")
# What these raise may come from a branch that they take only for a GPU.
_FRAMEWORKS = re.compile(r"torch\w*|accelerate|transformers|peft|diffusers|lightning\w*|pytorch_lightning|fastai|timm")
_OUTCOME = "whether the job would succeed: "
_FULL_CHECK = (
    "for the full check, rehearse on Linux with the CUDA build of torch (`pip install torch` there), which needs no "
    "GPU; on Windows use WSL, and on macOS a container"
)


def _why(run: Run) -> str | None:
    return next((limit.name for limit in run.limits if limit.kind == LimitKind.SENT_TO_CPU), None)


def has_asked_for_gpu(run: Run) -> bool:
    return _why(run) is not None and any(process.operators for process in run.processes)


def revise(run: Run, report: Report) -> Report:
    """Any other run's report is left as it is."""
    why = _why(run)
    if why is None:
        return report
    findings = tuple(finding for finding in report.findings if _stands(finding, run))
    verdict, summary = report.verdict, report.summary
    has_lost_its_error = verdict == "fail" and not any(finding.severity == "error" for finding in findings)
    if has_lost_its_error or (run.failure and "the virtual GPU" in summary):
        failure = run.failure
        near = f" at {wording.at(failure.context.place)}" if failure and failure.context.place else ""
        how = wording.message(failure) if failure else report.findings[0].headline
        verdict, summary = "inconclusive", f"the job stopped{near}, perhaps only because it ran on the CPU ({how})"
    elif verdict == "pass":
        verdict, summary = "inconclusive", f"on the CPU, {summary}; placement and memory were not checked"
    gaps = [
        "placement: tensors on the wrong device, GPU indices that do not exist, `.numpy()` of a GPU tensor, and "
        "CUDA in workers",
        "memory: whether the job fits the GPU, and whether its use grows",
    ]
    if verdict == "inconclusive":
        gaps.insert(0, f"{_OUTCOME}{summary}")
    return dataclasses.replace(
        report,
        verdict=verdict,
        summary=summary,
        findings=findings,
        memory=(),
        notes=(*report.notes, f"the job's CUDA calls ran on the CPU, because {why.partition(':')[0]}", _advice(why)),
        not_checked=(*gaps, *(gap for gap in report.not_checked if not gap.startswith(_OUTCOME))),
    )


def _advice(why: str) -> str:
    if "driver" in why:
        return "for the full check, install a C compiler and then cudamedic again: it needs no GPU"
    return _FULL_CHECK


def _stands(finding: Finding, run: Run) -> bool:
    if finding.cause not in _CHECKED:
        return False
    failure = run.failure
    if run.assertion or finding.cause in _OF_VALUES:
        return True
    if failure is None:  # an exit code or a crash says too little
        return finding.cause != "script-error"
    if finding.cause == "script-error":
        return not _may_be_about_gpus(failure)
    return finding.cause == "checkpoint-mismatch" or not _CPU_LACKS.search(failure.message)


def _may_be_about_gpus(failure: Failure) -> bool:
    if failure.kind in ("SyntaxError", "IndentationError", "NameError"):
        return False
    place = failure.context.place
    # torch's C++ leaves no frame, so its errors seem to come from the job's own line.
    is_from_cpp = failure.kind in ("RuntimeError", "NotImplementedError") and not (place and "raise " in place.source)
    return bool(
        failure.kind == "SystemExit"
        or is_from_cpp
        or failure.operator
        or _FRAMEWORKS.fullmatch(failure.package)
        or _ABOUT_GPUS.search(f"{failure.package} {failure.message}")
        or _CPU_LACKS.search(failure.message)
        or (place and _ASKS_ABOUT_GPUS.search(place.source))
    )
