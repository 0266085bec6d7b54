from ...._core.facts.machine_survey import Survey
from ...._core.findings import Finding, Fix
from ..shared.machine_wording import drop_from_library_path, quote
from . import CAUSE


def rule(survey: Survey) -> Finding | None:
    failures = survey.failures(r"Error 803|unsupported display driver")
    if not survey.loaded("/compat/") and not survey.host.is_container:  # otherwise 804 means an old driver
        failures += survey.failures(r"Error 804|forward compatibility")
    evidence = []
    if survey.driver.state == "mismatch":
        failures = survey.failures(during=("start",))
        evidence.append(f"NVML, the library behind nvidia-smi, says: {survey.driver.error}")
    elif not failures:
        return None
    if survey.host.kernel_module_version:
        evidence.append(f"the loaded kernel module is {survey.host.kernel_module_version}")
    libraries = survey.loaded(r"/libcuda\.so")
    evidence += [*(f"the library that was loaded is {file}" for file in libraries), *quote(failures)]
    fixes = [Fix("reboot, if the driver was upgraded since the last boot", needs_root=True)]
    if survey.host.is_container:
        fixes.append(Fix("if nvidia-smi works on the host, remove the driver's packages from the image"))
    folders = [folder.path for folder in survey.library_path if "libcuda" in folder.libraries]
    if stale := [path for path in folders if "compat" in path.split("/")]:
        fixes.insert(0, drop_from_library_path(survey, stale))
    headline = "the driver's libraries are of another version than its loaded kernel module"
    wrong = "reinstalling torch or the CUDA toolkit: both halves belong to the driver"
    return CAUSE.on_machine(headline, evidence, fixes, wrong)
