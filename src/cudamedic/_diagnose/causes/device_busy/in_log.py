from ..shared.log_claim import CHECK_MACHINE, PROVEN, STRONG, Claim, Fix, Log, Message


def rule(message: Message, log: Log) -> Claim | None:
    if not message.says("busy or unavailable", "cudaErrorDevicesUnavailable", "exclusive-thread device already in use"):
        return None
    exclusive = [gpu for gpu in log.setup.gpus if gpu.is_exclusive]
    return Claim(
        "the GPU will not take another process",
        [
            Fix(
                "give each process a GPU of its own, before any other CUDA call",
                'torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))',
            ),
            Fix(
                "see whether it is in exclusive mode, and if so choose a GPU that is free",
                "nvidia-smi --query-gpu=index,compute_mode,memory.used --format=csv",
            ),
            Fix("if the machine is yours, let processes share it", "sudo nvidia-smi -c DEFAULT", needs_root=True),
        ],
        [f"GPU {gpu.nvml_index} is not in the default compute mode ({gpu.spot})" for gpu in exclusive[:2]]
        or ["exclusive mode is the usual reason; a full card, a vGPU and a faulty driver give the same error"],
        PROVEN if exclusive else STRONG,
        test=CHECK_MACHINE,
    )
