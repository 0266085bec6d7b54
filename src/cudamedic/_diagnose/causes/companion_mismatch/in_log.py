import re

from ...._core.hardware.releases import companion_series, dotted
from ..shared.log_claim import CHECK_MACHINE, PROVEN, STRONG, Claim, Fix, Log, Message
from ..shared.log_install import same_wheel

_TORCH_SYMBOL = r"undefined symbol: (?:_Z\w{0,6}(?:2at|3c10|5torch|6caffe2)|THP|aoti_torch|torch_)"
_NAMES = (
    r"flash_attn|torchvision|torchaudio|torchtext|xformers|apex|amp_C|fused_\w+_cuda|mmcv|detectron2|vllm"
    r"|torch_[a-z]{4,12}\b"
)


def rule(message: Message, log: Log) -> Claim | None:
    is_sure = (
        message.find(
            r"operator torch(vision|audio)::\w+ does not exist|No such operator (torchvision|torchaudio|xformers)"
        )
        or message.find(r"Could not run 'torchvision::\w+' with arguments from the 'CUDA'")
        or message.find(_TORCH_SYMBOL)
        or message.find(r"PyTorch and torch\w+ were compiled with different CUDA")
        or message.says("Couldn't load custom C++ ops", "xFormers wasn't build with CUDA support")
    )
    is_likely = (
        message.find(r"DLL load failed while importing (flash_attn|_ext\b|_C\b.*(torchvision|detectron2|xformers))")
        or message.find(r"lib(torch_cuda\w*|c10_cuda)\.so: cannot open shared object")
        or message.says("partially initialized module 'torchvision' has no attribute 'extension'")
        or message.says(
            "cannot import name 'UnencryptedCookieSessionFactoryConfig'",
            "No module named 'torchvision.transforms.functional_tensor'",
        )
        or message.find(r"No module named '(amp_C|fused_\w+_cuda)'")
        or (message.says("WinError 127") and message.is_within("torchaudio/", "torchtext/", "torch_"))
    )
    # torchvision only warns that its image reader is broken, and most jobs never use that.
    if not (is_sure or is_likely) or message.is_warning:
        return None
    modules = (frame.path.rpartition("-packages/")[2] for frame in reversed(message.frames) if not frame.is_users)
    in_frames = (re.search(_NAMES, module) for module in modules)
    named = message.find(rf"(?<!lib)(?:{_NAMES})") or next(filter(None, in_frames), None)
    name = named[0] if named else "a compiled extension"
    if name in ("torchvision", "torchaudio"):
        fix = same_wheel(log, companions=sorted({"torchvision", name}))
    elif name == "apex" or message.says("Unencrypted"):
        fix = Fix("build apex from github.com/NVIDIA/apex: PyPI's `apex` is an unrelated package")
    else:
        is_package = named and name.islower() and "cuda" not in name
        package = {"flash_attn": "flash-attn"}.get(name, name if is_package else "PACKAGE")
        command = f"pip install --force-reinstall --no-deps --no-cache-dir --no-build-isolation {package}"
        fix = Fix(f"build {name} anew against the torch that is installed", command)
    return Claim(
        f"{name} was built for another torch than the one installed",
        [fix],
        _versions(log, name),
        PROVEN if is_sure else STRONG,
        ["reinstalling torch alone, or copying someone else's version numbers: the pair must match each other"],
        test=CHECK_MACHINE,
    )


def _versions(log: Log, name: str) -> list[str]:
    torch, companion = log.setup.torch, log.setup.packages.get(name)
    if not torch or not companion:
        return []
    series = companion_series(name, torch)
    pairs = f"; that torch goes with {name} {dotted(series)}" if series else ""
    return [f"the log shows torch {torch} and {name} {companion}{pairs}"]
