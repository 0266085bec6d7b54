from ...._core.wording import counted
from ..shared.log_claim import CHECK_MACHINE, ENVIRONMENT, Claim, Fix, Log, Message


def rule(message: Message, log: Log) -> Claim | None:
    if not message.says("Attempting to deserialize object on"):
        return None
    found = message.find(r"device (\d+) but torch\.cuda\.device_count\(\) is (\d+)")
    fixes = [Fix("load it on the CPU, and then move the model", 'torch.load(path, map_location="cpu")')]
    headline = "the checkpoint was saved on a GPU, and this process has none"
    if found and int(found[2]):
        gpus = counted(int(found[2]), "GPU")
        headline = f"the checkpoint was saved on `cuda:{found[1]}`, and this process sees {gpus}"
    else:
        fixes.append(Fix("if this machine does have a GPU, find out why torch cannot use it", CHECK_MACHINE.code))
    return Claim(headline, fixes, follows=ENVIRONMENT)
