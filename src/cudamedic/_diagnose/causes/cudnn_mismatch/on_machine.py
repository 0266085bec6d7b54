import os

from ...._core import wording
from ...._core.facts.machine_survey import Survey
from ...._core.findings import Finding, Fix
from ..shared.machine_wording import drop_from_library_path, quote, suitable_wheel
from . import CAUSE

_MISMATCH = (
    r"cuDNN version (?:incompatibility|mismatch)|CUDNN_STATUS_(?:SUBLIBRARY|VERSION_MISMATCH)"
    r"|libcudnn.*(?:undefined symbol|not defined in file)"
)


def rule(survey: Survey) -> Finding | None:
    """A cuDNN on LD_LIBRARY_PATH is only a risk. The proof is a failure, or files loaded from two folders."""
    sources = sorted({os.path.dirname(file) for file in survey.loaded(r"/libcudnn[^/]*$")})
    failures = survey.failures(_MISMATCH)
    if len(sources) > 1:
        failures = failures or survey.failures(during=("convolution",))
    elif not failures:
        return None
    evidence = [*quote(failures), *(f"cuDNN was loaded from {source}" for source in sources)]
    wheels = [package.name for package in survey.python.packages if package.name.startswith("nvidia-cudnn")]
    if len(wheels) > 1:
        evidence.append(f"{wording.listed(wheels)} are installed, and overwrite each other's files")
    on_path = [f.path for f in survey.library_path if "libcudnn" in f.libraries and _is_foreign(survey, f.path)]
    evidence += [f"LD_LIBRARY_PATH offers another cuDNN, in {path}" for path in on_path]
    fix = suitable_wheel(survey)
    if on_path:
        fix = drop_from_library_path(survey, on_path)
    elif len(sources) > 1 and (foreign := [source for source in sources if _is_foreign(survey, source)]):
        # The wheels of 2.12 and 2.13 lack a file, which a system copy then supplies (pytorch/pytorch#188892).
        fix = Fix(f"uninstall the cuDNN in {wording.listed(foreign)}; with torch 2.12 or 2.13, upgrading helps too")
    headline = (
        "parts of two cuDNNs are loaded together" if len(sources) > 1 else "the cuDNN that is loaded is not torch's own"
    )
    wrong = "`torch.backends.cudnn.enabled = False`: it hides the fault, and makes convolutions slow"
    return CAUSE.on_machine(headline, evidence, [fix], wrong, is_error=bool(failures))


def _is_foreign(survey: Survey, folder: str) -> bool:
    """Whether it lies outside the packages of torch's own environment."""
    torch = survey.trial.torch
    return torch is None or not folder.startswith(os.path.dirname(torch.folder) + os.sep)
