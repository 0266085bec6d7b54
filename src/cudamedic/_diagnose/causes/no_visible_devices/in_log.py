from ...._core.wording import counted
from ..shared.log_claim import CHECK_MACHINE, ENVIRONMENT, PROVEN, STRONG, Claim, Fix, Log, Message
from ..shared.log_install import says_no_cuda


def rule(message: Message, log: Log) -> Claim | None:
    mask = log.setup.visible_devices
    numbers = [str(number) for number in range(len(log.setup.gpus))]
    is_masked = mask is not None and bool(numbers) and mask.partition(",")[0] not in numbers
    if not (
        message.says("No CUDA GPUs are available", "no CUDA-capable device is detected", "No HIP GPUs are available")
        or message.says("only supported with GPUs, no GPUs found")
        or (is_masked and says_no_cuda(message))
    ):
        return None
    evidence = [f"the log sets `CUDA_VISIBLE_DEVICES={mask}`"] if mask is not None else []
    if log.setup.gpus:
        evidence.append(f"nvidia-smi lists {counted(len(log.setup.gpus), 'GPU')}, and they count from 0")
    return Claim(
        "the driver answers, but this process can see no GPU",
        [
            Fix(
                "look for a `CUDA_VISIBLE_DEVICES` in the scripts that names a GPU you do not have, and remove it",
                "grep -rn CUDA_VISIBLE_DEVICES .",
            ),
            Fix("in Colab, Slurm or Docker, ask for a GPU: a GPU runtime, `--gres=gpu:1`, `--gpus all`"),
        ],
        evidence,
        PROVEN if is_masked else STRONG,
        ["reinstalling torch or CUDA: in nearly every settled report the script itself hid the GPU"],
        follows=ENVIRONMENT - {"arch-unsupported"},
        test=CHECK_MACHINE,
    )
