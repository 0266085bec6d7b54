from ...._core.hardware.releases import parse_version
from ..shared.log_claim import Claim, Fix, Log, Message
from ..shared.log_install import cuda_library
from ..shared.log_symptoms import suspect

_FIXES = (
    Fix("find the other toolkit's folder in `LD_LIBRARY_PATH`, and take that one entry out", "cudamedic env"),
    Fix("if no such entry is there, reinstall torch, which puts its `nvidia-*` packages back at the right versions"),
)


def rule(message: Message, log: Log) -> Claim | None:
    symbol = message.find(
        r"(?:undefined symbol:|: symbol) (_{0,2}(?:nvJitLink|nccl|cublas|cusparse|cupti|cuda[A-Z]|nvrtc|free_gemm)\w*)"
    )
    if message.says("libcudnn") and not (symbol and "cublas" in symbol[1]):
        return None
    user = cuda_library(message, r": (?:undefined symbol|symbol \S+,? version|version `)")
    if not symbol and not user:
        checks_shapes = log.setup.packages and (parse_version(log.setup.torch) or (2,)) >= (1, 10)
        is_telling = checks_shapes and message.says("CUBLAS_STATUS_INVALID_VALUE")
        clue = "from torch 1.10 on, wrong shapes get an error of their own" if is_telling else None
        headline = "another toolkit's cuBLAS may be loaded in place of torch's own"
        return suspect(message, log, {"cublas-value": 35, "cublas-start": 10}, headline, _FIXES, clue, 20)
    provider = message.find(r"version (lib[\w.]+\w)")
    library = f"`{provider[1]}`" if provider else "a CUDA library"
    headline = f"a wrong copy of {library} is loaded ahead of the one that torch needs"
    meaning = "nothing is missing, but two CUDA versions are mixed"
    evidence = [f"the copy that was loaded lacks `{symbol[1]}`: {meaning}"] if symbol else []
    advice = ["clearing all of `LD_LIBRARY_PATH`: in containers and under WSL that can hide the driver"]
    return Claim(headline, _FIXES, evidence, wrong_advice=advice)
