"""The CUDA toolkit that torch would build an extension with. It is sought as `torch.utils.cpp_extension` seeks it."""

import glob
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from ..._core.facts.machine import Toolkit
from ..._core.hardware.releases import Version, newest_gcc, parse_version
from ..system import output_of, read_text

_TIME_LIMIT_SECONDS = 10


def read_toolkit(variables: Mapping[str, str], system: str) -> Toolkit:
    path = variables.get("PATH")
    shell_nvcc = shutil.which("nvcc", path=path)
    home, found_by = _home(variables, shell_nvcc, system)
    if home is None:
        return Toolkit(project=_project())
    nvcc = shutil.which("nvcc", path=os.path.join(home, "bin"))
    version = _version(nvcc, r"release ([0-9]+\.[0-9]+)")
    # torch passes CC to nvcc as the host compiler.
    compiler = shutil.which(variables.get("CC") or "gcc", path=path) if version and system == "Linux" else None
    bound = re.search(r"#if __GNUC__ > ([0-9]{1,3})\s", read_text(Path(home, "include/crt/host_config.h")))
    is_same = nvcc and shell_nvcc and os.path.realpath(nvcc) == os.path.realpath(shell_nvcc)
    return Toolkit(
        home,
        found_by,
        home_exists=os.path.isdir(home),
        nvcc=nvcc,
        nvcc_version=version,
        shell_nvcc=None if is_same else shell_nvcc,
        gcc_version=_version(compiler, r"(?s)\) ([0-9]+\.[0-9]+).*Free Software Foundation"),
        newest_gcc=int(bound[1]) if bound else newest_gcc(version) if version else None,
        project=_project(),
    )


def _home(variables: Mapping[str, str], shell_nvcc: str | None, system: str) -> tuple[str | None, str | None]:
    for name in ("CUDA_HOME", "CUDA_PATH"):
        if variables.get(name):
            return variables[name], name
    if shell_nvcc:
        return os.path.dirname(os.path.dirname(shell_nvcc)), "PATH"
    default = "C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA/v*.*" if system == "Windows" else "/usr/local/cuda"
    return next(((home, "default") for home in glob.glob(default)), (None, None))


def _version(program: str | None, pattern: str) -> Version | None:
    match = re.search(pattern, output_of([program, "--version"], _TIME_LIMIT_SECONDS)) if program else None
    return parse_version(match[1]) if match else None


def _project() -> str | None:
    if not os.path.isfile("setup.py") or "CUDAExtension(" not in (source := read_text(Path("setup.py"))):
        return None
    return "apex" if re.search(r"""name\s*=\s*["']apex["']""", source) else "setup.py"
