from ..shared.log_claim import PROVEN, STRONG, Claim, Fix, Log, Message


def rule(message: Message, log: Log) -> Claim | None:
    is_torchs = message.is_within("torch/", "multiprocessing/") or message.says(
        "workers", "shared memory", "NCCL", "DataLoader"
    )
    is_sure = message.says("Too many open files") and is_torchs
    if not (is_sure or message.says("received 0 items of ancdata", "unable to open shared memory object")):
        return None
    if message.says("Permission denied", "No such file or directory"):
        return None
    return Claim(
        "the process has run out of file descriptors",
        [
            Fix("raise the limit in the shell that starts the job", "ulimit -n 65536"),
            Fix("do not keep a loader's batches in a list; keep copies", "kept.append(batch.clone())"),
            Fix("or share tensors by name", 'torch.multiprocessing.set_sharing_strategy("file_system")'),
        ],
        ["each tensor from a loader's worker holds one descriptor for as long as it lives"],
        PROVEN if is_sure else STRONG,
    )
