from ...._core.facts.log import Log, Message
from ...._core.findings import Fix
from ..shared.log_claim import Claim
from ..shared.log_install import says_no_cuda, suitable_wheel


def rule(message: Message, log: Log) -> Claim | None:
    is_cpu_wheel = log.setup.torch_cuda == "cpu"
    wants_gpu = message.standing == "raised" or log.setup.driver or log.setup.gpu_name
    if not (
        message.says("Torch not compiled with CUDA enabled", "PyTorch is not linked with support for cuda")
        or message.says("module 'torch._C' has no attribute '_cuda_", "Cannot initialize CUDA without ATen_cuda")
        or message.find(
            r"Could not run 'aten::[\w.]+' with arguments from the 'CUDA' backend.{0,900}backends: \[CPU, (?!CUDA)"
        )
        or (
            message.kind == "TypeError"
            and message.passes_through(r"^_check_cuda_version .*parse\(torch\.version\.cuda")
        )
        or (
            is_cpu_wheel
            and wants_gpu
            and (says_no_cuda(message) or message.says("Invalid CUDA", "no CUDA", "have NCCL built in"))
        )
    ):
        return None
    version = log.setup.packages.get("torch")
    is_mac = any(frame.path.startswith(("/users/", "/opt/homebrew/", "/library/")) for frame in message.frames)
    portable = Fix(
        "on a machine with no NVIDIA GPU, such as a Mac, choose the device at run time",
        'device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")',
    )
    return Claim(
        "the installed torch was built without CUDA",
        [portable] if is_mac else [suitable_wheel(log), portable],
        ([f"the log shows torch {version}"] if version else [])
        + (["on Windows, a plain `pip install torch` gives the CPU build"] if log.setup.is_windows else []),
        wrong_advice=[
            "installing the CUDA Toolkit or cuDNN: a CPU build never uses them, and a CUDA build brings its own"
        ],
    )
