from ..shared.log_claim import Claim, Fix, Log, Message

_STEP = Fix(
    "finish every `backward()` that uses these weights before `optimizer.step()`, "
    "or run the forward pass again after it"
)
_COPY = Fix("make a new tensor: `x = x + y` for `x += y`, `inplace=False`, or `.clone()` before assigning into it")
_FIND = Fix("this shows the line that made the tensor", "torch.autograd.set_detect_anomaly(True)")


def rule(message: Message, log: Log) -> Claim | None:
    if not message.says(
        "has been modified by an inplace operation", "being modified inplace", "has been modified inplace"
    ) and not message.find(
        r"leaf Variable that requires grad (is being|has been) used in an in-place"
        r"|leaf variable has been moved into the graph interior"
    ):
        return None
    tensor = message.find(r"\[(\w[\w.]*(?:Tensor|Type) \[[\d, ]*\])\](?:, which is output \d+ of (\w+))?")
    maker = tensor[2] if tensor else None
    advice = ["going back to torch 1.4, which only lacks the check, and computes wrong gradients"]
    # A linear layer saves its weight transposed.
    if tensor and (maker is None or maker.startswith(("TBackward", "AsStrided"))):
        evidence = [f"the tensor, {tensor[1]}, looks like a layer's weight, and an optimizer's step changes those"]
        headline = "a weight was changed between the forward pass and `backward()`"
        advice.append("`inplace=False`: no activation is at fault")
        return Claim(headline, [_STEP, _FIND], evidence, wrong_advice=advice)
    evidence = [f"the tensor, {tensor[1]}, was made by `{maker}`: look just after that operation"] if tensor else []
    return Claim("a tensor that autograd needs was changed in place", [_COPY, _FIND], evidence, wrong_advice=advice)
