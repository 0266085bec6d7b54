from ..shared.log_claim import Claim, Fix, Log, Message, rehearsal
from ..shared.log_tensors import left_behind, mixes_devices

_FIXES = (
    Fix("hold sub-modules in `nn.ModuleList` or `nn.ModuleDict`, not in a plain list or dict"),
    Fix("register a constant tensor, so that `.to()` and DataParallel move it", 'self.register_buffer("name", tensor)'),
)


def rule(message: Message, log: Log) -> Claim | None:
    sign = left_behind(message) if mixes_devices(message) else None
    if sign is None:
        return None
    clue, weight = sign
    test = rehearsal(message, log, "rehearse the job: it names the tensor and the line that made it")
    return Claim(
        "a module holds a layer or a tensor that moving the model leaves behind", _FIXES, [clue], weight, test=test
    )
