from packaging.specifiers import SpecifierSet

from ...._core import wording
from ...._core.facts.machine import Package
from ...._core.facts.machine_survey import COMPANIONS, Survey, is_impostor
from ...._core.findings import Finding, Fix
from ...._core.hardware.releases import companion_series, dotted, parse_version
from ..shared.machine_wording import quote, suitable_wheel
from . import CAUSE

_OFFICIAL = ("torchvision", "torchaudio")
# Any other failure to load, such as a missing Pillow, says nothing of torch.
_WRONG_BINARY = (
    r"undefined symbol|Symbol not found|torchvision::|custom C\+\+ ops|different CUDA|DLL load failed|WinError 12[67]"
    r"|cannot open shared object|Could not load this library|no kernel image|(?:from|module) 'torch[.']|killed by SIG"
)
_APEX = (
    "git clone https://github.com/NVIDIA/apex && "
    "APEX_CPP_EXT=1 APEX_CUDA_EXT=1 {pip} install -v --no-build-isolation ./apex"
)


def rule(survey: Survey) -> Finding | None:
    torch = survey.trial.torch or survey.package("torch")
    apex = survey.package("apex")
    failures = survey.failures(_WRONG_BINARY, during=tuple(COMPANIONS))
    packages = survey.python.packages
    objections = {each.name: text for each in packages if torch and (text := _objection(each, torch.version))}
    names = list(dict.fromkeys([*(step.name for step in failures), *objections]))
    headlines, evidence = [], [*objections.values(), *quote(failures)]
    fixes = list(dict.fromkeys(_fix(survey, name) for name in names))
    if names and torch:
        verb = "does" if len(names) == 1 else "do"
        headlines.append(f"{wording.listed(names)} {verb} not match torch {torch.version}")
    has_impostor = apex is not None and is_impostor(apex)
    if apex and has_impostor:
        headlines.append("the `apex` that is installed is an unrelated package from PyPI, not NVIDIA's")
        evidence.append(f"apex {apex.version} describes itself as: {apex.summary or 'nothing'}")
        fixes += [
            Fix("remove it; for mixed precision, `torch.amp` needs no apex", f"{survey.python.pip} uninstall apex"),
            Fix("if you need NVIDIA's apex, then build it from source", _APEX.format(pip=survey.python.pip)),
        ]
    if not headlines:
        return None
    is_proven = bool(failures) or has_impostor
    return CAUSE.on_machine(
        ", and ".join(headlines), evidence, fixes, is_error=is_proven, confidence="proven" if is_proven else "likely"
    )


def _objection(package: Package, torch: str) -> str | None:
    """What the package's own metadata has against this torch, or else the tables. A patch release is no objection."""
    version = parse_version(torch)
    if version is None or package.name not in (*COMPANIONS, "xformers"):
        return None
    if package.torch_requirement:
        allowed = SpecifierSet(package.torch_requirement)
        pinned_series = [(parse_version(pin.version) or ())[:2] for pin in allowed if "=" in pin.operator]
        if version[:2] in pinned_series or allowed.contains(dotted(version)):
            return None
        return f"{package.name} {package.version} asks for `torch{package.torch_requirement}`"
    series = companion_series(package.name, torch) if package.name in _OFFICIAL else None
    # A vendor's own builds, such as 2.3.0a0+40ec155, keep no such pairing.
    is_release = torch.partition("+")[0] == dotted(version)
    if series and is_release and (parse_version(package.version) or series)[:2] < series:
        return f"{package.name} is {package.version}, and {dotted(series)} was released with this torch"
    return None


def _fix(survey: Survey, name: str) -> Fix:
    pip = survey.python.pip
    if name in _OFFICIAL and survey.runtime is None and not survey.driver.gpus:
        packages = " ".join(filter(survey.package, ("torch", *_OFFICIAL)))
        return Fix("reinstall them together", f"{pip} install --force-reinstall {packages}")
    if name in _OFFICIAL:
        fix = suitable_wheel(survey)
        return Fix(f"{fix.text}, and its companions in the same command", fix.code)
    if name == "apex":
        return Fix("build apex anew against this torch", _APEX.format(pip=pip))
    # Without these, pip would reuse the old binary or replace torch.
    options = f"--force-reinstall --no-deps --no-cache-dir --no-build-isolation --no-binary {name}"
    return Fix(f"build {name} anew against this torch", f"{pip} install {options} {name}")
