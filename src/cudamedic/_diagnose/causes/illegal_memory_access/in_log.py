from ..shared.log_claim import PROVEN, Claim, Fix, Log, Message
from ..shared.log_symptoms import suspect

_FIXES = (
    Fix("run it again like this, so that the traceback shows the true line", "CUDA_LAUNCH_BLOCKING=1 python ..."),
    Fix(
        "if that line is a compiled extension's, check its indices and devices, and rebuild it for this torch",
        "compute-sanitizer python ...",
    ),
    Fix(
        "if it happens only at large sizes, keep each tensor under 2**31 elements; if only off GPU 0, "
        "call `torch.cuda.set_device` first"
    ),
)


def rule(message: Message, log: Log) -> Claim | None:
    if not message.says(
        "an illegal memory access was encountered",
        "cudaErrorIllegalAddress",
        "CUDA_ERROR_ILLEGAL_ADDRESS",
        "error: misaligned address",
        "(74) : misaligned address",
    ):
        return suspect(message, log, {"launch": 40, "cublas-run": 24}, "a kernel may have used a bad address", _FIXES)
    is_off_first_gpu = any(name not in ("cuda:0", "cpu") for name in log.setup.named_devices)
    return Claim(
        "a kernel read or wrote at a bad address",
        _FIXES,
        ["the kernel ran earlier than the line that reports it, and the log does not say which it was"],
        70 if is_off_first_gpu else PROVEN,
        ["`empty_cache()`, or catching the error: the process cannot use CUDA again"],
        follows={
            "label-out-of-range",
            "index-out-of-range",
            "hardware-fault",
            "arch-unsupported",
            "device-mismatch",
            "stray-context",
        },
    )
