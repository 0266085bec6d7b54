"""The notes of a machine's report, which are no faults, and its list of what was not checked."""

from collections.abc import Iterator, Sequence

from ..._core import wording
from ..._core.facts.machine_survey import ALLOCATOR_VARIABLES, COMPANIONS, Survey
from ..._core.findings import Finding
from ..._core.hardware.releases import dotted, driver_runs, is_known, parse_version
from ..causes.nvcc_mismatch.on_machine import obstacles
from ..causes.shared.machine_wording import gpu_name, quote, suitable_wheel

_FIRST_TO_READ_NEW_NAME = (2, 10)  # of the allocator's variable


def notes(survey: Survey, findings: Sequence[Finding]) -> Iterator[str]:
    causes = {finding.cause for finding in findings}
    if survey.host.has_virtual_gpus:
        yield "these GPUs and their driver are cudamedic's virtual ones"
    if not survey.python.has_torch:
        fix = suitable_wheel(survey)
        command = "" if survey.is_for_other_gpus or not fix.code else f"; or {fix.text}: `{fix.code}`"
        yield f"if torch is in another environment, name its Python with `--python`{command}"
    yield from _about_driver(survey)
    if "no-visible-devices" not in causes:
        yield from _about_mask(survey)
    if "nvcc-mismatch" not in causes:
        for obstacle in obstacles(survey):
            yield f"{obstacle.text}; that matters only when {obstacle.stops} is built"
    quoted = {line for finding in findings for line in finding.evidence}
    yield from (line for line in quote(survey.failures(during=tuple(COMPANIONS))) if line not in quoted)
    yield from _about_variables(survey)


def _about_driver(survey: Survey) -> Iterator[str]:
    driver, runtime = survey.driver, survey.runtime
    if not survey.passed("start"):
        return
    if driver.state in ("no library", "not loaded", "failed"):
        yield f"CUDA starts, but NVML does not ({driver.error}), so nvidia-smi and NCCL may fail"
    if driver.cuda and runtime and driver.cuda < runtime:
        is_allowed = driver_runs(driver.cuda, runtime)
        how = "which is allowed" if is_allowed else "and it starts, as with NVIDIA's `cuda-compat`"
        yield (
            f"torch's CUDA {dotted(runtime)} is newer than the driver's {dotted(driver.cuda)}, {how}; "
            "only kernels that are compiled as the job runs may need a newer driver"
        )


def _about_mask(survey: Survey) -> Iterator[str]:
    mask = survey.mask
    if mask.flaw and mask.nvml_indices:
        yield f"CUDA_VISIBLE_DEVICES shows only {wording.counted(len(mask.nvml_indices), 'GPU')}: {mask.flaw}"
    if not mask.order_is_certain:
        yield "the cards differ, so CUDA may number them otherwise; `CUDA_DEVICE_ORDER=PCI_BUS_ID` stops that"
    for cuda_index, gpu in survey.visible():
        if gpu.compute_mode == "exclusive" and cuda_index in survey.proven_gpus:
            yield f"{gpu_name(survey, cuda_index)} is in exclusive mode, so only one process at a time can use it"


def _about_variables(survey: Survey) -> Iterator[str]:
    variables, torch = survey.host.variables, survey.trial.torch
    old_name, new_name = ALLOCATOR_VARIABLES
    version = parse_version(torch.version) if torch else None
    if variables.get(new_name) and variables.get(old_name, variables[new_name]) != variables[new_name]:
        yield f"{new_name} is ignored, since {old_name} is set; they are not merged"
    elif variables.get(new_name) and old_name not in variables and version and version < _FIRST_TO_READ_NEW_NAME:
        yield f"torch {dotted(version)} ignores {new_name}: name it {old_name}"
    if variables.get("CUDA_LAUNCH_BLOCKING") == "1":
        yield "CUDA_LAUNCH_BLOCKING=1 slows every job; set it only to find the line that fails"
    if variables.get("PYTORCH_NO_CUDA_MEMORY_CACHING") == "1":
        yield "PYTORCH_NO_CUDA_MEMORY_CACHING=1 slows every job; set it only to debug a kernel"


def not_checked(survey: Survey) -> Iterator[str]:
    trial = survey.trial
    tried = {step.cuda_index for step in trial.steps if step.outcome != "skipped"}
    skipped = {step.cuda_index for step in trial.steps if step.outcome == "skipped"}
    for cuda_index in (device.cuda_index for device in trial.devices if device.cuda_index not in tried):
        why = "a trial could take the last of its memory" if cuda_index in skipped else "the trial had ended"
        yield f"computing on {gpu_name(survey, cuda_index)}: {why}"
    if survey.python.has_torch and (trial.torch is None or any(s.outcome in ("hung", "crashed") for s in trial.steps)):
        reached = {step.name for step in trial.steps}
        if names := [name for name in COMPANIONS if survey.package(name) and name not in reached]:
            yield f"whether {wording.listed(names)} would load: the trial had ended"
    for cuda_index, gpu in survey.visible():
        if gpu.has_mig or gpu.free_bytes is None:
            why = "NVML's figures are not those of its MIG instances" if gpu.has_mig else "NVML does not give it"
            yield f"the free memory of {gpu_name(survey, cuda_index)}: {why}"
    if survey.mask.nvml_indices is None:
        yield "the MIG instance that CUDA_VISIBLE_DEVICES names, beyond what torch saw of it"
    if trial.torch and not is_known(trial.torch.version):
        yield f"torch {trial.torch.version} against the tables of releases, which do not hold it"
    if survey.toolkit.nvcc and survey.toolkit.nvcc_version is None:
        yield f"the version of {survey.toolkit.nvcc}, which did not give one"
    if len(survey.proven_gpus) > 1:
        yield "copies between GPUs, and NCCL"
