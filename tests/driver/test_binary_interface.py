"""The driver against the installed torch's libraries and NVIDIA's headers."""

import importlib.util
import re
import subprocess
from pathlib import Path

import pytest

import cudamedic

VIRTUAL = Path(cudamedic.__file__).parent / "_virtual"
TORCH = Path(importlib.util.find_spec("torch").origin).parent

# These touch neither a GPU nor a handle of ours, so NVIDIA's libraries answer them. The last two read activity
# records, and there are none.
LEFT_TO_NVIDIA = re.compile(
    r"(cublas(Lt)?|cudnn|cusparse|nccl)Get(Cudart)?(Version|Property|ErrorString)"
    r"|cuptiActivityGet(NextRecord|NumDroppedRecords)"
)

# Our struct, NVIDIA's, whether ours is the whole of it, and the fields that the driver uses.
LAYOUTS = [
    ("PointerAttributes", "struct cudaPointerAttributes", False, "type device devicePointer hostPointer"),
    ("FunctionAttributes", "struct cudaFuncAttributes", False, "numRegs ptxVersion maxDynamicSharedSizeBytes"),
    ("LaunchConfig", "cudaLaunchConfig_t", False, "gridDim blockDim"),
    ("AllocationProperties", "CUmemAllocationProp", False, "location.id"),
    ("IpcHandle", "cudaIpcMemHandle_t", True, ""),
    ("MatmulHeuristic", "cublasLtMatmulHeuristicResult_t", True, "workspaceSize state wavesCount"),
    ("ConvolutionAlgorithm", "cudnnConvolutionFwdAlgoPerf_t", True, "status memory determinism mathType"),
]


def symbols(library, which):
    listing = subprocess.run(["nm", "-D", which, library], capture_output=True, text=True, check=True).stdout
    return {line.split()[-1].partition("@")[0] for line in listing.splitlines()}


def test_every_call_that_torch_imports_is_defined():
    libraries = [*TORCH.glob("lib/*.so"), *TORCH.parent.glob("torchvision/*.so")]
    imported = {name for library in libraries for name in symbols(library, "--undefined-only")}
    wanted = {name for name in imported if re.match(r"(__)?(cu|nccl|nvrtc|nvml)[a-z]*[A-Z]", name)}
    assert "cudaMalloc" in wanted
    missing = wanted - symbols(VIRTUAL / "libcudamedic_driver.so", "--defined-only")
    assert sorted(name for name in missing if not LEFT_TO_NVIDIA.fullmatch(name)) == []


def test_struct_layouts_match_the_headers(tmp_path):
    # The runtime's headers include crt/*.h, which only Triton's wheel has.
    folders = [*TORCH.parent.glob("nvidia/*/include"), TORCH.parent / "triton/backends/nvidia/include"]
    if not any((folder / "crt/host_defines.h").exists() for folder in folders):
        pytest.skip("the installed wheels lack CUDA's headers")
    property_fields = set(re.findall(r"\bp->(\w+)", (VIRTUAL / "csrc/properties.c").read_text()))
    assert "totalGlobalMem" in property_fields
    lines = [f"#include <{header}>" for header in ("layouts.h", "cuda.h", "cublasLt.h", "cudnn.h")]
    lines += ["#if CUDART_VERSION < 13000", "#define Properties DeviceProperties12", "#else"]
    lines += ["#define Properties DeviceProperties13", "#endif"]
    for ours, theirs, whole, fields in [
        *LAYOUTS,
        ("Properties", "struct cudaDeviceProp", True, " ".join(property_fields)),
    ]:
        claims = [f"sizeof({ours}) {'==' if whole else '<='} sizeof({theirs})"]
        claims += [f"offsetof({ours}, {name}) == offsetof({theirs}, {name})" for name in fields.split()]
        lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    (tmp_path / "nv").mkdir()
    (tmp_path / "nv/target").touch()  # No wheel has this header, and only device code needs its contents.
    source = tmp_path / "layouts.c"
    source.write_text("\n".join(lines))
    includes = [f"-I{folder}" for folder in [*folders, VIRTUAL / "csrc", tmp_path]]
    command = ["cc", "-fsyntax-only", *includes, source]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
