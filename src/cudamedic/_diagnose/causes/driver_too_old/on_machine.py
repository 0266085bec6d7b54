import re

from ...._core.facts.machine_survey import Survey
from ...._core.findings import Finding, Fix
from ...._core.hardware.releases import decode_cuda, dotted, driver_floor, driver_runs
from ..shared.machine_wording import drop_from_library_path, quote, suitable_wheel
from . import CAUSE


def rule(survey: Survey) -> Finding | None:
    runtime, driver, host = survey.runtime, survey.driver, survey.host
    if runtime is None or driver.state != "working":
        return None
    failures = survey.failures(r"driver on your system is too old|driver version is insufficient|unsupported toolchain")
    if survey.loaded("/compat/") or host.is_container:
        failures += survey.failures(r"Error 804|forward compatibility")
    # torch's own figure is that of the library that was really loaded.
    found = next(filter(None, (re.search(r"found version ([0-9]{4,5})", step.message) for step in failures)), None)
    supported = decode_cuda(int(found[1])) if found else driver.cuda
    # With NVIDIA's `cuda-compat`, CUDA starts on a driver that the rule would refuse.
    if supported and not driver_runs(supported, runtime) and not survey.passed("start"):
        failures = survey.failures(during=("start",))
    elif not failures:
        return None
    floor = driver_floor(runtime, windows=host.has_windows_driver)
    is_below_floor = supported is None or not driver_runs(supported, runtime)
    headline = f"driver {driver.version} is too old for torch's CUDA {dotted(runtime)}"
    evidence = [f"the driver supports CUDA up to {dotted(supported)}"] if supported else []
    where = " in Windows" if host.is_wsl else " on the host" if host.is_container else ""
    target = f"{floor} or later" if floor and is_below_floor else f"one that supports CUDA {dotted(runtime)}"
    fixes = [Fix(f"update the driver{where} to {target}", needs_root=True)]
    if supported == driver.cuda and is_below_floor:
        fixes.insert(0, suitable_wheel(survey))
    elif shadows := [folder.path for folder in survey.library_path if "libcuda" in folder.libraries]:
        evidence.append("LD_LIBRARY_PATH puts another `libcuda` before the driver's own")
        fixes.insert(0, drop_from_library_path(survey, shadows))
    wrong = "installing another CUDA toolkit: torch brings its own runtime, and the toolkit is not the driver"
    return CAUSE.on_machine(headline, [*evidence, *quote(failures)], fixes, wrong)
