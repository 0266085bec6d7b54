from ...._core.facts.machine_survey import Survey
from ...._core.findings import Finding, Fix
from ...._core.hardware.releases import driver_floor
from ..shared.machine_wording import quote
from . import CAUSE


def rule(survey: Survey) -> Finding | None:
    host, driver = survey.host, survey.driver
    if survey.is_for_other_gpus or survey.passed("start"):
        return None
    if driver.state == "working":
        return _without_cuda(survey)
    is_behind_stub = host.kernel_module_version and survey.loaded("/stubs/")
    if driver.state not in ("no library", "not loaded") or is_behind_stub:
        return None
    headline = "no NVIDIA driver was found"
    if driver.state == "not loaded":
        headline = "the NVIDIA driver's libraries are installed, but its kernel module is not loaded"
    evidence = [f"NVML, the library behind nvidia-smi, says: {driver.error}"]
    evidence += quote(survey.failures(during=("start",)))
    if host.has_nvidia_card is not None and not host.is_wsl:
        evidence.append(f"the PCI bus shows {'an' if host.has_nvidia_card else 'no'} NVIDIA card")
    if host.has_nouveau:
        evidence.append("`nouveau` is loaded, an open driver that has no CUDA")
    wrong = ["installing the CUDA toolkit, or reinstalling torch: neither is the driver"]
    if host.is_container or host.is_wsl:
        wrong.append(f"installing a driver inside {'the container' if host.is_container else 'WSL'}: it is the host's")
    rehearse = Fix("with no GPU, check a job on a virtual one", "cudamedic rehearse --gpu t4 your_script.py")
    fixes = (*_fixes(survey), *([rehearse] if host.system == "Linux" and not host.has_nvidia_card else []))
    return CAUSE.on_machine(headline, evidence, fixes, *wrong)


def _fixes(survey: Survey) -> list[Fix]:
    host = survey.host
    floor = driver_floor(survey.runtime, windows=host.has_windows_driver) if survey.runtime else None
    driver = f"NVIDIA's driver{f' ({floor} or later, for this torch)' if floor else ''}"
    if host.has_slurm and not host.has_nvidia_card:
        return [Fix("this Slurm node has no GPU: ask for one that has", "srun --gres=gpu:1 cudamedic env")]
    if host.is_container:
        text = f"on a host with a GPU and {driver}, start the container with its GPUs (for Apptainer, `--nv`)"
        return [Fix(text, "docker run --gpus all ...")]
    if host.has_windows_driver:
        then = ", then run `wsl --shutdown`" if host.is_wsl else ""
        return [Fix(f"if the machine has an NVIDIA card, install {driver} in Windows, from nvidia.com/drivers{then}")]
    if host.has_nvidia_card is False:
        return [Fix("use a machine that has an NVIDIA GPU; in Colab or Kaggle, choose a GPU runtime")]
    install = Fix(f"install {driver} and reboot; on Ubuntu", "sudo ubuntu-drivers install", needs_root=True)
    text = "load the module; if that fails, Secure Boot refuses it or it was not rebuilt for this kernel"
    load = Fix(text, "sudo modprobe nvidia", needs_root=True)
    return [load, install] if survey.driver.state == "not loaded" else [install]


def _without_cuda(survey: Survey) -> Finding | None:
    """NVML and CUDA are separate libraries of the driver, and a container can be given only the first."""
    failures = survey.failures(r"Found no NVIDIA driver|libcuda\.so\S*: cannot open")
    if not failures:
        return None
    fix = Fix("reinstall the driver with its compute libraries, which hold `libcuda.so.1`", needs_root=True)
    if survey.host.is_container:
        command = "docker run --gpus all -e NVIDIA_DRIVER_CAPABILITIES=compute,utility ..."
        fix = Fix("start the container with the `compute` capability", command)
    elif survey.host.is_wsl:
        fix = Fix("remove any Linux NVIDIA driver from WSL, and update the one in Windows", needs_root=True)
    headline = "nvidia-smi would work, but the driver's CUDA library cannot be found"
    return CAUSE.on_machine(headline, quote(failures), [fix])
