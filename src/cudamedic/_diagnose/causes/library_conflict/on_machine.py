from ...._core.facts.machine_survey import Survey
from ...._core.findings import Finding, Fix
from ..shared.machine_wording import drop_from_library_path, quote, suitable_wheel
from . import CAUSE

_WRONG_COPY = r"undefined symbol|not defined in file|version `[^']+' not found|WinError 127"


def rule(survey: Survey) -> Finding | None:
    return _stub(survey) or _wrong_copy(survey)


def _stub(survey: Survey) -> Finding | None:
    """The toolkit's `stubs` folder holds an empty `libcuda`, for linking on machines that have no driver."""
    stubs = survey.loaded(r"/stubs/libcuda\.so")
    failures = survey.failures("" if stubs else "stub library", during=("start",))
    if not failures or not (survey.driver.state == "working" or survey.host.kernel_module_version):
        return None
    paths = [folder.path for folder in survey.library_path if "stubs" in folder.path.split("/")]
    fix = Fix("remove the `stubs` folder from /etc/ld.so.conf.d, and run `ldconfig`", needs_root=True)
    evidence = (*(f"the copy that was loaded is {file}" for file in stubs), *quote(failures))
    headline = "the toolkit's stub of `libcuda` is found before the driver's real one"
    return CAUSE.on_machine(headline, evidence, [drop_from_library_path(survey, paths) if paths else fix])


def _wrong_copy(survey: Survey) -> Finding | None:
    failures = [step for step in survey.failures(_WRONG_COPY) if "libcudnn" not in step.message]
    if not failures:
        return None
    message = failures[0].message.lower()
    folders = [folder for folder in survey.library_path if set(folder.libraries) - {"libcuda"}]
    # The symbol names the library that should have had it: `__nvJitLinkAddData`, `ncclCommRegister`.
    symbol = message.rpartition("symbol")[2]
    named = [folder for folder in folders if any(name[3:].lower() in symbol for name in folder.libraries)]
    suspects = named or folders
    evidence = [*quote(failures), *(f"{folder.path} holds {', '.join(folder.libraries)}" for folder in suspects)]
    fixes = [drop_from_library_path(survey, [folder.path for folder in suspects])] if suspects else []
    if not survey.host.has_virtual_gpus and (preloaded := survey.host.variables.get("LD_PRELOAD")):
        fixes.append(Fix(f"do without LD_PRELOAD, which forces {preloaded} on every program", "unset LD_PRELOAD"))
    headline = "torch finds a wrong copy of one of its libraries"
    wrong = ["clearing all of LD_LIBRARY_PATH: that can hide the driver too"] if suspects else []
    fixes.append(suitable_wheel(survey))
    return CAUSE.on_machine(headline, evidence, fixes, *wrong, confidence="proven" if named else "likely")
