from ...._core.wording import listed
from ..shared.log_claim import LIKELY, PROVEN, Claim, Fix, Log, Message, rehearsal
from ..shared.log_symptoms import suspect
from ..shared.log_tensors import compared_types, devices, has_weights_on_cpu, left_behind, mixes_devices

_MOVE = Fix(
    "move the model and every input to one device; `.to()` returns a new tensor, so assign it", "x = x.to(device)"
)
_MAKE = Fix("make new tensors where the others are", "torch.zeros(n, device=x.device)")
_SPECIAL = {
    "generator": Fix(
        "make the generator on the default device, or leave the default device on the CPU",
        "DataLoader(..., generator=torch.Generator(device))",
    ),
    "1D CPU int64": Fix("the lengths must stay on the CPU", "lengths.cpu()"),
    "devices[0]": Fix("put the model on the first of DataParallel's GPUs", "model.to(device_ids[0])"),
    "device_ids[0]": Fix("put the model on the first of DataParallel's GPUs", "model.to(device_ids[0])"),
    "indices should be": Fix("move the indices to the tensor that they index", "x[indices.to(x.device)]"),
}


def rule(message: Message, log: Log) -> Claim | None:
    if not mixes_devices(message):
        gpus = [name for name in log.setup.named_devices if name != "cpu"]
        clue = f"the job uses {listed(gpus)}, and old torch did not check this" if len(gpus) > 1 else None
        headline = "a matrix product may have been given tensors on different GPUs"
        return suspect(message, log, {"cublas-run": 28}, headline, [_MOVE], clue, 35)
    named, types = devices(message), compared_types(message)
    headline = f"one operation was given tensors on {listed(named[:2]) if len(named) > 1 else 'different devices'}"
    if len(types) == 2 and message.says("weight type"):
        inputs, weights = ("GPU" if is_on_gpu else "CPU" for is_on_gpu, _ in types)
        headline = f"the input is on the {inputs}, but the layer's weights are on the {weights}"
    fixes = [fix for phrase, fix in _SPECIAL.items() if message.says(phrase)] or [_MOVE, _MAKE]
    if message.is_within("accelerate/hooks") and "cpu" not in named:
        fixes = [Fix("the model is split over GPUs: if it fits on one, keep it there", 'device_map={"": 0}'), _MOVE]
    if has_weights_on_cpu(message):
        fixes = [Fix("move the model too", "model.to(device)"), _MOVE]
    # Devices do differ; but where a part of the model was left behind, that is the cause to name.
    is_open = has_weights_on_cpu(message) or (left_behind(message) or ("", 0))[1] >= LIKELY
    find = rehearsal(message, log, "to find the tensor and the line that made it, rehearse the job")
    advice = ["casting with `.float()` or `.type(...)`: the message speaks of types, but it is the devices that differ"]
    return Claim(headline, [*fixes, find], weight=70 if is_open else PROVEN, wrong_advice=advice if types else [])
