from ...._core.hardware.releases import choose_wheel, dotted, parse_version
from ..shared.log_claim import CHECK_MACHINE, STRONG, Claim, Fix, Log, Message

_PAIRS = (
    r"detected CUDA version \((?P<nvcc>\d+\.\d+)\) mismatches.{0,80}PyTorch \((?P<torch>\d+\.\d+)",
    r"detected CUDA version \(%s\) mismatches.{0,160}?(?P<nvcc>\d+\.\d+)\D{1,8}(?P<torch>\d+\.\d+)",
    r"Installed CUDA version (?P<nvcc>\d+\.\d+) does not match the version torch was compiled with (?P<torch>\d+\.\d+)",
    r"binaries were compiled with Cuda (?P<torch>\d+\.\d+)(?P<nvcc>)",
)


def rule(message: Message, log: Log) -> Claim | None:
    if message.says(
        "nvcc fatal : Unsupported gpu architecture",
        "CUDA_HOME environment variable is not set",
        "CUDA_HOME does not exist",
    ):
        problem = "is too old for this GPU" if message.says("nvcc fatal") else "cannot be found"
        headline = f"the CUDA compiler that an extension needs {problem}"
        return Claim(headline, [_toolkit(log.setup.torch_cuda)], weight=STRONG, test=CHECK_MACHINE)
    if message.says("deliberately allow", "since the APIs are compatible") or not message.says(
        "mismatches the version that was used to compile",
        "does not match the version used to compile Pytorch",
        "does not match the version torch was compiled with",
    ):
        return None
    found = next(filter(None, map(message.find, _PAIRS)), None)
    nvcc, torch = (found["nvcc"], found["torch"]) if found else ("", "")
    fixes = [_toolkit(torch)]
    major = (parse_version(nvcc) or ())[:1]
    if major and (wheel := choose_wheel(cuda=major, keep_torch=log.setup.torch)):
        text = f"or install a torch for CUDA {dotted(wheel.cuda)}, which suits this nvcc"
        fixes.append(Fix(text, wheel.install_command()))
    return Claim(
        f"the CUDA compiler{f' is {nvcc}, and' if nvcc else ''} does not match torch's CUDA {torch}".strip(),
        fixes,
        ["an extension needs the same major version as torch; apex needs the same minor version too"],
        wrong_advice=[
            "building without the CUDA extensions, or editing the check out: the kernels are then missing, or unsafe"
        ],
    )


def _toolkit(version: str | None) -> Fix:
    version = version if parse_version(version) else "X.Y"
    return Fix(
        f"install the CUDA {version} toolkit, as `torch.version.cuda` asks, "
        "and name its root (not its `bin`) for the build",
        f"export CUDA_HOME=/usr/local/cuda-{version}",
    )
