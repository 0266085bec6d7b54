from ..shared.log_claim import PROVEN, STRONG, Claim, Fix, Log, Message
from ..shared.log_symptoms import suspect

# Other Xid numbers, such as 13, 31 and 43, are mostly a program's own faults.
_HARDWARE_XIDS = r"NVRM: Xid \([^)]{0,40}\): (48|62|63|64|74|79|92|94|95|119|120)\b"


def rule(message: Message, log: Log) -> Claim | None:
    is_ecc = message.says("uncorrectable ECC error", "uncorrectable NVLink error", "cudaErrorECCUncorrectable")
    is_lost = message.says("Unable to determine the device handle for GPU", "GPU has fallen off the bus", "GPU is lost")
    is_reported = message.find(_HARDWARE_XIDS) or message.says("GPU requires reset", "or a hardware error")
    if not (is_ecc or is_lost or is_reported):
        text = "look for `Xid` lines in the kernel's log, and try another GPU"
        kernel_log = Fix(text, "sudo dmesg | grep -i xid", needs_root=True)
        return suspect(message, log, {"launch": 35}, "the card, its power or its cooling may be faulty", [kernel_log])
    return Claim(
        "the GPU's memory or links gave an error that cannot be corrected"
        if is_ecc
        else "the GPU has failed, or dropped off the bus",
        [
            Fix(
                "move the job to another GPU or node, and send this to whoever runs the machine",
                "nvidia-smi -q -d ECC,ROW_REMAPPER",
            ),
            Fix("reboot; if it comes back, check the card's power, cooling and seating", needs_root=True),
        ],
        weight=PROVEN if is_ecc or is_lost else STRONG,
        wrong_advice=["changing the code, the batch size or the torch version"],
    )
