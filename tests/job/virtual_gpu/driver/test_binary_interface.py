"""The driver against the installed torch's libraries and NVIDIA's headers. `benchmarks/versions.py` runs it on others.

No wheel has NVML's header, so test_devices.py checks that part through NVIDIA's Python bindings.
"""

import importlib.util
import platform
import re
import subprocess
from pathlib import Path

import pytest

VIRTUAL = Path(importlib.util.find_spec("cudamedic").origin).parent / "_job" / "virtual_gpu"
SOURCES = VIRTUAL / "csrc"
TORCH = Path(importlib.util.find_spec("torch").origin).parent
HEADERS = """
    cuda.h cuda_runtime_api.h cublas_v2.h cublasLt.h cudnn.h cufftXt.h cufile.h cupti.h cusolverDn.h cusparse.h nccl.h
    nvrtc.h
"""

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
    ("LaunchConfig", "CUlaunchConfig", False, ""),
    ("AllocationProperties", "CUmemAllocationProp", False, "location.id"),
    ("IpcHandle", "cudaIpcMemHandle_t", True, ""),
    ("IpcHandle", "cudaIpcEventHandle_t", True, ""),
    ("MatmulHeuristic", "cublasLtMatmulHeuristicResult_t", True, "workspaceSize state wavesCount"),
    *(
        ("ConvolutionAlgorithm", f"cudnnConvolution{way}AlgoPerf_t", True, "status memory determinism mathType")
        for way in ("Fwd", "BwdData", "BwdFilter")
    ),
]

# For each file, our names for NVIDIA's numbers and then theirs. A prefix that ends in `*` stands for all that have it.
CONSTANTS = {
    "cublas.c": "CUBLAS_*=CUBLAS_STATUS_",
    "cudnn.c": """TYPE_*=CUDNN_TYPE_ HEURISTIC_RESULTS=CUDNN_ATTR_ENGINEHEUR_RESULTS
        CONFIG_ENGINE=CUDNN_ATTR_ENGINECFG_ENGINE PLAN_CONFIG=CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG
        GRAPH_ENGINE_COUNT=CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT""",
    "cudnn.h": """CUDNN_BAD_PARAM=CUDNN_STATUS_BAD_PARAM CUDNN_INTERNAL_ERROR=CUDNN_STATUS_INTERNAL_ERROR
        CUDNN_HOST_ALLOCATION_FAILED=CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED
        CUDNN_EXECUTION_FAILED=CUDNN_STATUS_EXECUTION_FAILED""",
    "cufft.c": "CUFFT_*=CUFFT_",
    "cusolver.c": "CUSOLVER_*=CUSOLVER_STATUS_",
    "driver_api.c": """MAX_THREADS_PER_BLOCK=CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        REGISTERS=CU_FUNC_ATTRIBUTE_NUM_REGS""",
    "graphs.c": """NOT_CAPTURING=cudaStreamCaptureStatusNone CAPTURING=cudaStreamCaptureStatusActive
        INVALIDATED=cudaStreamCaptureStatusInvalidated""",
    "memory.c": """MEMORY_TYPE_HOST=cudaMemoryTypeHost MEMORY_TYPE_DEVICE=cudaMemoryTypeDevice
        MEMORY_TYPE_*=CU_MEMORYTYPE_ MEMORY_TYPE=CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        DEVICE_*=CU_POINTER_ATTRIBUTE_DEVICE_""",
    "nccl.c": """NCCL_CUDA_ERROR=ncclUnhandledCudaError NCCL_SYSTEM_ERROR=ncclSystemError
        NCCL_INVALID_ARGUMENT=ncclInvalidArgument NCCL_INVALID_USAGE=ncclInvalidUsage""",
    "pools.c": """RESERVED_NOW=cudaMemPoolAttrReservedMemCurrent RESERVED_PEAK=cudaMemPoolAttrReservedMemHigh
        USED_NOW=cudaMemPoolAttrUsedMemCurrent USED_PEAK=cudaMemPoolAttrUsedMemHigh
        RELEASE_THRESHOLD=cudaMemPoolAttrReleaseThreshold""",
    "properties.c": "*=CU_DEVICE_ATTRIBUTE_",
    "rnn.c": """CELL_*=CUDNN_ DATA_*=CUDNN_DATA_ NO_BIAS=CUDNN_RNN_NO_BIAS BIDIRECTIONAL=CUDNN_BIDIRECTIONAL
        TRAINING=CUDNN_FWD_MODE_TRAINING""",
    "unsupported.c": """CUBLAS_*=CUBLAS_STATUS_ SPARSE_*=CUSPARSE_STATUS_
        CUFILE_NOT_SUPPORTED=CU_FILE_PLATFORM_NOT_SUPPORTED""",
}

WIDTHS = {"Dim3": 12, "IpcHandle": 64, "UniqueId": 128}
WIDTHS |= dict.fromkeys(["int", "unsigned int", "uint32_t", "float", "Status"], 4)
WIDTHS |= dict.fromkeys(["size_t", "uintptr_t", "uint64_t", "int64_t", "long long unsigned int"], 8)


def symbols(library, which):
    listing = subprocess.run(["nm", "-D", which, library], capture_output=True, text=True, check=True).stdout
    return {line.split()[-1].partition("@")[0] for line in listing.splitlines()}


@pytest.fixture
def compile_with_headers(tmp_path):
    """Compiles lines of C after all of NVIDIA's headers, and fails with the compiler's errors."""
    # The runtime's headers include crt/*.h, which only Triton's wheel has.
    folders = [*TORCH.parent.glob("nvidia/*/include"), TORCH.parent / "triton/backends/nvidia/include"]
    if not any((folder / "crt/host_defines.h").exists() for folder in folders):
        pytest.skip("the installed wheels lack CUDA's headers")
    (tmp_path / "nv").mkdir()
    # Few wheels have this header, which only chooses between the host's code and the device's.
    (tmp_path / "nv/target").write_text("#define NV_IF_TARGET(...)\n#define NV_IF_ELSE_TARGET(...)\n")

    def run(lines, *options):
        source = tmp_path / "claims.c"
        source.write_text("\n".join([*(f"#include <{header}>" for header in ["stdbool.h", *HEADERS.split()]), *lines]))
        includes = [f"-I{folder}" for folder in [tmp_path, *folders]]
        command = ["cc", "-fsyntax-only", "-w", *includes, *options, source]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, "\n".join(line for line in result.stderr.splitlines() if "error" in line)

    return run


def asserted(claim, label=""):
    return f'_Static_assert({claim}, "{label or claim}");'


def numbers_in(file):
    enums = "".join(re.findall(r"enum \{(.*?)\}", (SOURCES / file).read_text(), re.DOTALL))
    return dict(re.findall(r"([A-Z][A-Z0-9_]*) = ([0-9]+)", enums))


def prototypes(listing):
    """The types of each function's parameters, from gcc's `-aux-info`. Floating-point ones travel apart: left out."""
    found = {}
    for kind, name, parameters in re.findall(r":N([CF]) \*/ extern [^(]*?(\w+) \(([^()]*)\);", listing.read_text()):
        has_names = kind == "F" and parameters != "void"
        types = [re.sub(r" ?\w+$", "", each) if has_names else each for each in parameters.split(", ")]
        found[name] = [each for each in types if each not in ("void", "float", "double")]
    return found


def claims_about(ours, theirs):
    base, stars = ours.replace("const ", "").strip("* "), ours.count("*")
    if ours == "uintptr_t":  # IGNORED, or an opaque handle
        return [f"sizeof({theirs}) <= 8"]
    if not stars:
        return [f"sizeof({theirs}) == {WIDTHS[base]}"]
    pointee_bytes = 8 if stars > 1 else WIDTHS.get(base)
    is_typed = pointee_bytes and not re.fullmatch(r"(const )?void \*|CUdeviceptr", theirs)
    return [f"sizeof({theirs}) == 8", *([f"sizeof(*({theirs})0) == {pointee_bytes}"] if is_typed else [])]


def test_every_call_that_torch_imports_is_defined():
    libraries = [*TORCH.glob("lib/*.so"), *TORCH.parent.glob("torchvision/*.so")]
    imported = {name for library in libraries for name in symbols(library, "--undefined-only")}
    wanted = {name for name in imported if re.match(r"(__)?(cu|nccl|nvrtc|nvml)[a-z]*[A-Z]", name)}
    assert "cudaMalloc" in wanted
    missing = wanted - symbols(VIRTUAL / "libcudamedic_driver.so", "--defined-only")
    assert " ".join(sorted(name for name in missing if not LEFT_TO_NVIDIA.fullmatch(name))) == ""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the short cut is for x86-64")
def test_the_short_cut_to_empty_still_stands_in_front_of_torch():
    """Without it nothing is wrong, but a step takes much longer."""
    ours = {name for name in symbols(VIRTUAL / "libcudamedic_driver.so", "--defined-only") if name.startswith("_ZN2at")}
    assert len(ours) == 2
    assert ours <= symbols(TORCH / "lib" / "libtorch_cuda.so", "--undefined-only")


def test_struct_layouts_match_the_headers(compile_with_headers):
    property_fields = set(re.findall(r"\bp->(\w+)", (SOURCES / "properties.c").read_text()))
    assert "totalGlobalMem" in property_fields
    lines = [f'#include "{SOURCES / "layouts.h"}"', "#if CUDART_VERSION < 13000"]
    lines += ["#define Properties DeviceProperties12", "#else", "#define Properties DeviceProperties13", "#endif"]
    for ours, theirs, whole, fields in [
        *LAYOUTS,
        ("Properties", "struct cudaDeviceProp", True, " ".join(property_fields)),
    ]:
        lines.append(asserted(f"sizeof({ours}) {'==' if whole else '<='} sizeof({theirs})"))
        lines += [asserted(f"offsetof({ours}, {name}) == offsetof({theirs}, {name})") for name in fields.split()]
    compile_with_headers(lines)


def test_constants_match_the_headers(compile_with_headers):
    pairs = []
    for file, table in CONSTANTS.items():
        numbers = numbers_in(file)
        for ours, theirs in (entry.split("=") for entry in table.split()):
            prefix = ours.removesuffix("*")
            names = [ours] if prefix == ours else [name for name in numbers if name.startswith(prefix)]
            assert names, f"{file} has no {ours}"
            pairs += [(theirs + name.removeprefix(prefix), numbers[name]) for name in names]
    statuses = numbers_in("driver.h")
    described = re.findall(r'\{(\w+), "(\w+)", (?:"(\w+)"|NULL)', (SOURCES / "errors.c").read_text())
    assert {ours for ours, *_ in described} == set(statuses)
    pairs += [(name, statuses[ours]) for ours, *names in described for name in names if name]
    compile_with_headers(asserted(f"{name} == {number}") for name, number in pairs)


def test_arguments_are_where_the_headers_put_them(compile_with_headers, tmp_path):
    """The driver declares only the leading arguments that it needs, so one that is miscounted writes anywhere."""
    if "Free Software Foundation" not in subprocess.run(["cc", "--version"], capture_output=True, text=True).stdout:
        pytest.skip("only gcc lists prototypes")
    listing, ours = tmp_path / "prototypes", {}
    for source in SOURCES.glob("*.c"):
        subprocess.run(["cc", "-fsyntax-only", "-aux-info", listing, source], check=True)
        ours |= prototypes(listing)
    compile_with_headers([], "-aux-info", listing)
    theirs = prototypes(listing)
    exported = symbols(VIRTUAL / "libcudamedic_driver.so", "--defined-only")
    shared = [name for name in sorted(exported & ours.keys() & theirs.keys()) if ours[name]]
    assert len(shared) > 150
    assert [name for name in shared if len(ours[name]) > len(theirs[name])] == []
    compile_with_headers(
        asserted(claim, f"{name}: {mine}: {claim}")
        for name in shared
        for mine, other in zip(ours[name], theirs[name], strict=False)
        for claim in claims_about(mine, other)
    )
