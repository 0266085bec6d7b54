from ..shared.log_claim import Claim, Fix, Log, Message
from ..shared.log_install import says_no_cuda, suitable_wheel

_NO_BACKEND = r"Could not run 'aten::[\w.]+' with arguments from the 'CUDA' backend.{0,900}backends: \[CPU, (?!CUDA)"
_PARSES_NO_VERSION = r"^_check_cuda_version .*parse\(torch\.version\.cuda"


def rule(message: Message, log: Log) -> Claim | None:
    wants_gpu = message.standing == "raised" or log.setup.driver or log.setup.gpu_name
    finds_none = says_no_cuda(message) or message.says("Invalid CUDA", "no CUDA", "have NCCL built in")
    if not (
        message.says("Torch not compiled with CUDA enabled", "PyTorch is not linked with support for cuda")
        or message.says("module 'torch._C' has no attribute '_cuda_", "Cannot initialize CUDA without ATen_cuda")
        or message.find(_NO_BACKEND)
        or (message.kind == "TypeError" and message.passes_through(_PARSES_NO_VERSION))
        or (log.setup.torch_cuda == "cpu" and wants_gpu and finds_none)
    ):
        return None
    is_mac = any(frame.path.startswith(("/users/", "/opt/homebrew/", "/library/")) for frame in message.frames)
    portable = Fix(
        "on a machine with no NVIDIA GPU, such as a Mac, choose the device at run time",
        'device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")',
    )
    evidence = [f"the log shows torch {log.setup.torch}"] if log.setup.torch else []
    evidence += ["on Windows, a plain `pip install torch` gives the CPU build"] if log.setup.is_windows else []
    fixes = [portable] if is_mac else [suitable_wheel(log), portable]
    advice = ["installing the CUDA Toolkit or cuDNN: a CPU build never uses them, and a CUDA build brings its own"]
    return Claim("the installed torch was built without CUDA", fixes, evidence, wrong_advice=advice)
