from ..shared.log_claim import Claim, Fix, Log, Message


def rule(message: Message, log: Log) -> Claim | None:
    if not message.find(r"cannot pin '(torch\.cuda|CUDA)"):
        return None
    fixes = [
        Fix("the data is on the GPU already, so turn pinning off", "DataLoader(..., pin_memory=False)"),
        Fix("or keep the dataset on the CPU, and do not make CUDA the default device or tensor type"),
    ]
    return Claim("the loader pins a tensor that is already on the GPU", fixes)
