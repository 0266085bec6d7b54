from ...._core.facts.log import Log, Message
from ...._core.findings import Fix
from ..shared.log_claim import Claim


def rule(message: Message, log: Log) -> Claim | None:
    if not message.find(r"can'?t convert (CUDA|cuda:\d+ device type) tensor to numpy"):
        return None
    is_implicit = message.passes_through("^__array__ ")
    return Claim(
        "a tensor on the GPU is converted to NumPy",
        [
            Fix(
                "copy it to the CPU first; for single numbers, such as losses in a list, use `.item()`",
                "tensor.detach().cpu().numpy()",
            )
        ],
        ["NumPy, or a library that uses it, converts it on your behalf, perhaps from inside a list"]
        if is_implicit
        else [],
        wrong_advice=["editing torch's own `_tensor.py`"] if is_implicit else [],
    )
