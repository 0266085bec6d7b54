from ...._core.facts.machine_survey import Survey
from ...._core.findings import Finding, Fix
from ...._core.sizes import GIB, format_size
from ..cause import Confidence
from ..shared.machine_wording import quote
from . import CAUSE

_ENOUGH_BYTES = GIB  # about what torch and its CUDA libraries take before any data


def rule(survey: Survey) -> Finding | None:
    host = survey.host
    failures = survey.failures(r"killed by SIGKILL|MemoryError: ?$|(?i:can(?:not|'t) allocate memory)|WinError 1455")
    is_short = host.memory_available_bytes is not None and host.memory_available_bytes < _ENOUGH_BYTES
    if not failures and not is_short:
        return None
    fix = Fix("close other programs, or use a machine with more RAM")
    if "SLURM_JOB_ID" in host.variables:
        fix = Fix("ask Slurm for more", "#SBATCH --mem=32G")
    elif host.is_container:
        fix = Fix("give the container more", "docker run --memory=16g ...")
    elif host.is_wsl:
        fix = Fix("raise `memory=` in `.wslconfig` in your Windows home folder, and run `wsl --shutdown`")
    elif host.system == "Windows":
        fix = Fix("close other programs, or enlarge the paging file")
    available, limit = (format_size(size or 0) for size in (host.memory_available_bytes, host.memory_limit_bytes))
    room = f"{available} of RAM is available, of {limit}"
    headline = f"only {room}" if is_short else "the host refused memory to torch, or killed it"
    evidence = [*quote(failures), "a job that outgrows it is killed with no traceback" if is_short else room]
    confidence: Confidence = "likely" if is_short else "possible"
    return CAUSE.on_machine(headline, evidence, [fix], is_error=bool(failures), confidence=confidence)
