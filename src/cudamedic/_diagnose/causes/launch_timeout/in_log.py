from ..shared.log_claim import Claim, Fix, Log, Message
from ..shared.log_symptoms import suspect


def rule(message: Message, log: Log) -> Claim | None:
    fixes = [
        Fix("compute on a GPU that drives no display, or make each kernel shorter with a smaller batch or tile"),
        Fix("on Windows, raise the registry's `TdrDelay`; on Linux, run without the desktop", needs_root=True),
    ]
    if message.says("the launch timed out and was terminated", "cudaErrorLaunchTimeout"):
        return Claim("the display's watchdog stopped a kernel that ran for more than a few seconds", fixes)
    clue = "the job ran on Windows, which resets a GPU that is busy for 2 seconds" if log.setup.is_windows else None
    return suspect(message, log, {"launch": 15}, "the display's watchdog may have reset the GPU", fixes, clue, 30)
