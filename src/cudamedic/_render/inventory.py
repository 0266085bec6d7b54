"""What a machine has, for people: one labelled row for each part."""

import os
from collections.abc import Iterator

from .._core import wording
from .._core.facts.machine import Gpu, Host, Toolkit
from .._core.facts.machine_survey import COMPANIONS, Survey
from .._core.hardware.releases import dotted
from .._core.sizes import format_size
from .._core.wording import holders
from .terminal import Page

_LABEL_WIDTH = 12
_OUTCOMES = {"passed": "ok", "raised": "failed"}


def show(survey: Survey, page: Page) -> None:
    for label, lines in _rows(survey):
        for number, line in enumerate(lines):
            page.write(line, label=(label if number == 0 else "").ljust(_LABEL_WIDTH), label_style="bold")


def _rows(survey: Survey) -> Iterator[tuple[str, list[str]]]:
    driver, python = survey.driver, survey.python
    yield "system", [_system(survey.host)]
    supports = f", which supports CUDA up to {dotted(driver.cuda)}" if driver.cuda else ""
    working = f"{driver.version or 'unknown'}{supports}"
    yield "driver", [working if driver.state == "working" else f"none ({driver.error})"]
    for gpu in driver.gpus:
        yield f"GPU {gpu.nvml_index}", [_gpu(gpu), *holders(gpu)]
    yield "visible", [_mapping(survey)] if driver.gpus else []
    yield "python", [f"{python.version}, {python.executable}"]
    yield "torch", list(_torch(survey))
    yield "trial", list(_trial(survey))
    yield "cuDNN", _cudnn(survey)
    yield "companions", [_companions(survey)]
    yield "nvcc", list(_toolkit(survey.toolkit))
    folders = [folder for folder in survey.library_path if folder.libraries]
    yield "libraries", [f"{folder.path or '.'} holds {', '.join(folder.libraries)}" for folder in folders]
    yield "variables", _variables(survey.host)
    yield "limits", [_limits(survey.host)]


def _system(host: Host) -> str:
    job = host.variables.get("SLURM_JOB_ID")
    parts = [
        f"{'macOS' if host.system == 'Darwin' else host.system} on {host.processor}",
        "under WSL" if host.is_wsl else "",
        "in a container" if host.is_container else "",
        f"in Slurm job {job}" if job else ("on a Slurm cluster, outside any job" if host.has_slurm else ""),
    ]
    return ", ".join(filter(None, parts))


def _gpu(gpu: Gpu) -> str:
    if gpu.error:
        return f"cannot be reached ({gpu.error})"
    memory = "free memory unknown"
    if gpu.free_bytes is not None and gpu.capacity_bytes:
        memory = f"{format_size(gpu.free_bytes)} free of {format_size(gpu.capacity_bytes)}"
    parts = [
        gpu.name,
        gpu.capability and f"compute capability {dotted(gpu.capability)}",
        memory,
        gpu.compute_mode not in ("default", None) and f"{gpu.compute_mode} mode",
        gpu.has_mig and "split by MIG",
    ]
    return ", ".join(str(part) for part in parts if part)


def _mapping(survey: Survey) -> str:
    mask = survey.mask
    pairs = ", ".join(f"cuda:{cuda_index} is GPU {gpu.nvml_index}" for cuda_index, gpu in survey.visible())
    setting = " is not set" if mask.text is None else f"={mask.text}"
    return f"{pairs or ('unknown' if mask.nvml_indices is None else 'no GPU')} (CUDA_VISIBLE_DEVICES{setting})"


def _torch(survey: Survey) -> Iterator[str]:
    torch, package = survey.trial.torch, survey.package("torch")
    if torch is None:
        broken = f"{package.version if package else 'installed'}, but it cannot be imported"
        yield broken if survey.python.has_torch else "not installed"
        return
    build = f"with CUDA {dotted(torch.cuda)}" if torch.cuda else f"with ROCm {torch.rocm}" if torch.rocm else "CPU only"
    yield f"{torch.version}, {build}, in {torch.folder}"
    if torch.architectures:
        yield f"built for {' '.join(torch.architectures)}"


def _trial(survey: Survey) -> Iterator[str]:
    for device in survey.trial.devices:
        steps = [step for step in survey.trial.steps if step.cuda_index == device.cuda_index]
        results = ", ".join(f"{step.name} {_OUTCOMES.get(step.outcome, step.outcome)}" for step in steps)
        is_untried = not steps or steps[0].outcome == "skipped"
        yield f"cuda:{device.cuda_index}: {'not tried' if is_untried else results}"
    if not survey.trial.devices:
        yield "CUDA did not start" if survey.runtime else "nothing was tried on a GPU"


def _cudnn(survey: Survey) -> list[str]:
    torch = survey.trial.torch
    if torch and torch.cudnn:
        folders = dict.fromkeys(os.path.dirname(file) for file in survey.loaded(r"/libcudnn[^/]*$"))
        return [dotted(torch.cudnn) + (f", from {wording.listed(folders)}" if folders else "")]
    wheels = [package for package in survey.python.packages if package.name.startswith("nvidia-cudnn")]
    return [f"{package.name} {package.version} is installed; it was not tried" for package in wheels]


def _companions(survey: Survey) -> str:
    outcomes = {step.name: _OUTCOMES.get(step.outcome, step.outcome) for step in survey.trial.steps}
    entries = [
        f"{package.name} {package.version}" + (f" ({outcomes[package.name]})" if package.name in outcomes else "")
        for package in survey.python.packages
        if package.name in (*COMPANIONS, "xformers", "deepspeed")
    ]
    return ", ".join(entries) or "none"


def _toolkit(toolkit: Toolkit) -> Iterator[str]:
    if toolkit.nvcc is None:
        yield f"none{f' under {toolkit.home}' if toolkit.home else ''}; only building an extension needs it"
    else:
        version = dotted(toolkit.nvcc_version) if toolkit.nvcc_version else "unknown version"
        gcc = f"; gcc {dotted(toolkit.gcc_version)}" if toolkit.gcc_version else ""
        yield f"{version}, {toolkit.nvcc} (found by {toolkit.found_by}){gcc}"
    if toolkit.shell_nvcc:
        yield f"the shell finds {toolkit.shell_nvcc}, which torch would not use"


def _variables(host: Host) -> list[str]:
    hidden = ("SLURM_JOB_ID", *(["LD_PRELOAD"] if host.has_virtual_gpus else []))
    lines = [f"{name}={value}" for name, value in host.variables.items() if name not in hidden]
    return lines or ["none that bears on CUDA or its allocator is set"]


def _limits(host: Host) -> str:
    parts = []
    if host.memory_available_bytes is not None and host.memory_limit_bytes:
        parts.append(f"RAM {format_size(host.memory_available_bytes)} free of {format_size(host.memory_limit_bytes)}")
    if host.shm_free_bytes is not None and host.shm_total_bytes:
        parts.append(f"/dev/shm {format_size(host.shm_free_bytes)} free of {format_size(host.shm_total_bytes)}")
    if host.open_file_limit:
        parts.append(f"{host.open_file_limit:,} open files")
    return ", ".join(parts)
