import re

from ...._core.facts.machine_survey import Survey
from ...._core.findings import Finding, Fix
from ..shared.machine_wording import assignment, quote, suitable_wheel
from . import CAUSE

_ABSENT = r"cannot open shared object file|not found in the system path|WinError 126|DLL load failed|Could not locate"


def rule(survey: Survey) -> Finding | None:
    # Without `libcuda` it is the driver that is missing.
    failures = [step for step in survey.failures(_ABSENT) if "libcuda.so" not in step.message]
    fused = [folder for folder in survey.library_path if folder.fused]
    evidence, fixes = quote(failures), []
    if fused:
        for first, second in filter(None, (folder.fused for folder in fused)):
            evidence.append(f"{first} and {second} have run together into one folder that does not exist")
        mended = ":".join(":".join(folder.fused or [folder.path]) for folder in survey.library_path)
        text = "where it is set (such as ~/.bashrc), write `:$LD_LIBRARY_PATH` with its colon; for this shell"
        fixes.append(Fix(text, assignment(survey, "LD_LIBRARY_PATH", mended)))
    if not failures:
        headline = "LD_LIBRARY_PATH lacks a colon, so the libraries of two of its folders are not found"
        return CAUSE.on_machine(headline, evidence, fixes, is_error=False) if fused else None
    name = re.search(
        r"([^\s/\\\"']+\.(?:so[.0-9*\[\]-]*|dll))[\"']?(?:: cannot| not found| or one of)", failures[0].message
    )
    fixes.append(suitable_wheel(survey))
    if survey.host.system == "Windows":
        fixes.append(Fix("install Microsoft's Visual C++ runtime, from https://aka.ms/vs/17/release/vc_redist.x64.exe"))
    wrong = "pointing LD_LIBRARY_PATH at another toolkit: torch needs the versions that its own packages bring"
    headline = f"torch cannot load {f'`{name[1]}`' if name else 'one of its libraries'}"
    return CAUSE.on_machine(headline, evidence, fixes, wrong)
