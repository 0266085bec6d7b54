from ..shared.log_claim import Claim, Fix, Log, Message


def rule(message: Message, log: Log) -> Claim | None:
    if not message.find(r"can'?t convert (CUDA|cuda:\d+ device type) tensor to numpy"):
        return None
    headline = "a tensor on the GPU is converted to NumPy"
    text = "copy it to the CPU first; for single numbers, such as losses in a list, use `.item()`"
    fixes = [Fix(text, "tensor.detach().cpu().numpy()")]
    if not message.passes_through("^__array__ "):
        return Claim(headline, fixes)
    evidence = ["NumPy, or a library that uses it, converts it on your behalf, perhaps from inside a list"]
    return Claim(headline, fixes, evidence, wrong_advice=["editing torch's own `_tensor.py`"])
