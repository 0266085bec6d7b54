import re
from collections.abc import Sequence

from ...._core.facts.machine import Step
from ...._core.facts.machine_survey import ALLOCATOR_VARIABLES, Survey
from ...._core.findings import Finding, Fix
from ...._core.sizes import format_size
from ..cause import Confidence
from ..shared.machine_wording import activity, assignment, quote, suitable_wheel
from . import CAUSE

_NOT_THE_PATHS = "editing PATH, CUDA_HOME or LD_LIBRARY_PATH: the fault is in the driver, not in the toolkit"
_NO_ADDRESSES = r"failed to map segment|cannot map zero-fill|MemoryError|bad_alloc|allocate memory|out of memory"
_READ_THE_LOG = Fix("look for the driver's own complaint", "sudo dmesg | grep -i -e NVRM -e Xid", needs_root=True)
_ALLOW_TIME = Fix("a network file system may only be slow: allow more time", "cudamedic env --time-limit 600")


def rule(survey: Survey) -> Finding | None:
    return _allocator(survey) or _address_space(survey) or _fabric(survey) or _nvml(survey) or _uvm(survey)


def unexplained(survey: Survey, failures: Sequence[Step]) -> Finding:
    """For the failed steps that no rule has claimed."""
    step = failures[0]
    verb = {"hung": "hangs", "crashed": "crashes Python"}.get(step.outcome, "fails")
    fixes = [suitable_wheel(survey)] if step.name == "import" else [_restart(survey), suitable_wheel(survey)]
    if step.name != "import" and survey.host.system == "Linux":
        fixes.insert(0, _READ_THE_LOG)
    if step.outcome == "hung":
        fixes.insert(0, _ALLOW_TIME)
    confidence: Confidence = "possible" if step.outcome == "hung" else "likely"
    return CAUSE.on_machine(f"{activity(step)} {verb}", quote(failures), fixes, confidence=confidence)


def _restart(survey: Survey) -> Fix:
    if survey.host.is_wsl:
        return Fix("update the driver in Windows, and restart WSL from there", "wsl --shutdown")
    what = " the host" if survey.host.is_container else ""
    return Fix(f"reboot{what}, once the GPUs' jobs have ended", needs_root=True)


def _allocator(survey: Survey) -> Finding | None:
    failure, variables = survey.trial.allocator_failure, survey.host.variables
    if failure is None:
        return None
    name = next(name for name in ALLOCATOR_VARIABLES if variables.get(name))
    text = variables[name]
    mended = re.sub(r"(?i)\b(true|false)\b", lambda word: word[0].title(), text.strip("'\""))
    mended = mended.replace("=", ":").replace(";", ",")
    fixes = [Fix("write each setting as `key:value`, with commas between them", assignment(survey, name, mended))]
    fixes = (fixes if mended != text else []) + [Fix("remove the settings", assignment(survey, name, None))]
    evidence = (*quote([failure]), "without the variable that does not happen, so the rest was checked without it")
    return CAUSE.on_machine(f"torch rejects `{name}={text}`", evidence, fixes)


def _address_space(survey: Survey) -> Finding | None:
    limit_bytes = survey.host.address_space_limit_bytes
    failures = survey.failures(_NO_ADDRESSES, during=("import", "start")) if limit_bytes else []
    if not limit_bytes or not failures:
        return None
    headline = f"{activity(failures[0])} fails, and this shell limits address space to {format_size(limit_bytes)}"
    why = "torch's libraries map several GiB, and CUDA reserves far more than it uses"
    fixes = (
        Fix("lift the limit", "ulimit -v unlimited; ulimit -d unlimited"),
        Fix("if that is refused, as on a cluster's login node, run on a compute node"),
    )
    wrong = "reinstalling torch: nothing is wrong with its files"
    return CAUSE.on_machine(headline, [*quote(failures), why], fixes, wrong, confidence="likely")


def _fabric(survey: Survey) -> Finding | None:
    failures = survey.failures(r"Error 802|system not yet initialized")
    if not failures:
        return None
    text = f"on the host, install Fabric Manager at the driver's own version ({survey.driver.version}), and start it"
    fix = Fix(text, "sudo systemctl enable --now nvidia-fabricmanager", needs_root=True)
    headline = "CUDA waits for a service of the driver, usually Fabric Manager on a machine with NVSwitch"
    return CAUSE.on_machine(headline, quote(failures), [fix], _NOT_THE_PATHS, confidence="likely")


def _nvml(survey: Survey) -> Finding | None:
    driver = survey.driver
    if driver.state not in ("failed", "hung") or survey.passed("start"):
        return None
    fixes = [_restart(survey)]
    if "Permission" in (driver.error or ""):
        fixes = [Fix("ask to join the group that owns the GPUs' device files; this shows it", "ls -l /dev/nvidia*")]
    elif survey.host.is_container and driver.state == "failed":
        text = "recreate the container: `systemctl daemon-reload` on the host can take a running one's GPUs away"
        fixes.insert(0, Fix(text))
    evidence = (f"NVML, the library behind nvidia-smi: {driver.error}", *quote(survey.failures(during=("start",))))
    headline = "the driver is installed, but does not answer"
    return CAUSE.on_machine(headline, evidence, fixes, _NOT_THE_PATHS)


def _uvm(survey: Survey) -> Finding | None:
    """nvidia-smi does without the `nvidia_uvm` module, and CUDA does not. WSL and Windows have no such module."""
    host = survey.host
    if survey.driver.state != "working" or survey.passed("start") or host.system != "Linux" or host.is_wsl:
        return None
    if any(gpu.is_lost for gpu in survey.driver.gpus):
        return None
    symptoms = r"unknown error|Error 999|driver initialization failed"
    if survey.mask.nvml_indices and not host.has_uvm_node:
        symptoms += "|No CUDA GPUs"
    failures = survey.failures(symptoms, during=("start",))
    if host.has_uvm_node and failures:
        text = "when no job uses the GPUs, reload the module, or else reboot"
        fix = Fix(text, "sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm", needs_root=True)
        headline = "CUDA will not start though the driver answers, as when a suspend has upset `nvidia_uvm`"
        return CAUSE.on_machine(headline, quote(failures), [fix], _NOT_THE_PATHS, confidence="likely")
    # Until CUDA first starts the node is often absent, and `nvidia-modprobe` then makes it.
    cannot_be_made = survey.runtime is None and bool(host.kernel_module_version) and not host.has_nvidia_modprobe
    if host.has_uvm_node or not (failures or cannot_be_made):
        return None
    package = "" if host.has_nvidia_modprobe else "install the `nvidia-modprobe` package, then "
    then = " on the host, and recreate the container" if host.is_container else ""
    fix = Fix(f"{package}load the module and make its node{then}", "sudo nvidia-modprobe -c 0 -u", needs_root=True)
    headline = "the `nvidia_uvm` module, which CUDA needs and nvidia-smi does not, is missing"
    evidence = ["/dev/nvidia-uvm does not exist", *quote(failures)]
    confidence: Confidence = "proven" if failures else "possible"
    return CAUSE.on_machine(headline, evidence, [fix], _NOT_THE_PATHS, is_error=bool(failures), confidence=confidence)
