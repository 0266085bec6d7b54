from ..shared.log_claim import PROVEN, Claim, Fix, Log, Message
from ..shared.log_symptoms import suspect

_FIXES = (
    Fix(
        "take the folder with the other cuDNN out of `LD_LIBRARY_PATH` (`PATH` on Windows); this names it",
        "cudamedic env",
    ),
    Fix("if another package replaced `nvidia-cudnn-*`, reinstall torch, which pins the right one"),
)
_PHRASES = (
    *("cuDNN version mismatch", "cuDNN version incompatibility", "Could not load symbol cudnn"),
    *("CUDNN_STATUS_SUBLIBRARY_", "CUDNN_STATUS_VERSION_MISMATCH"),
)


def rule(message: Message, log: Log) -> Claim | None:
    versions = message.find(
        r"compiled against (\d+|\([\d, ]+\)) but (?:linked against|found runtime version) (\d+|\([\d, ]+\))"
    )
    broken = message.find(r"(?<!\S)(\S{0,300}libcudnn\S{0,60}): (?:undefined symbol|symbol \S+,? version)")
    if not (broken or message.says(*_PHRASES)):
        headline = "a system cuDNN may be loaded in place of torch's own"
        return suspect(message, log, {"cudnn-search": 42, "cudnn-start": 25}, headline, _FIXES)
    evidence = [f"torch was built with cuDNN {versions[1]}, and found {versions[2]}"] if versions else []
    return Claim(
        "another cuDNN is loaded in place of the one that torch brings",
        _FIXES,
        evidence + ([f"the file that does not fit is {broken[1]}"] if broken else []),
        PROVEN - 1 if message.says("libcublas", "symbol: cublas") else PROVEN,
        ["installing cuDNN by hand: a second copy is the cause"],
    )
