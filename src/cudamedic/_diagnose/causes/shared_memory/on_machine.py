from ...._core.facts.machine_survey import Survey
from ...._core.findings import Finding, Fix
from ...._core.sizes import MIB, format_size
from . import CAUSE

# Four workers keep eight batches ready, and a batch of 64 ImageNet images is 37 MiB.
_ENOUGH_BYTES = 256 * MIB


def rule(survey: Survey) -> Finding | None:
    total_bytes, free_bytes = survey.host.shm_total_bytes, survey.host.shm_free_bytes
    if total_bytes is None or free_bytes is None or free_bytes >= _ENOUGH_BYTES:
        return None
    if total_bytes >= 2 * _ENOUGH_BYTES:
        fix = Fix("see what fills it; jobs that were killed can leave files there", "ls -lhS /dev/shm")
    elif survey.host.is_container:
        text = "start the container with more (in Kubernetes, mount an `emptyDir` with `medium: Memory` there)"
        fix = Fix(text, "docker run --shm-size=8g ...")
    else:
        fix = Fix("enlarge it", "sudo mount -o remount,size=8G /dev/shm", needs_root=True)
    headline = f"/dev/shm has only {format_size(free_bytes)} free, of {format_size(total_bytes)}"
    evidence = ("DataLoader workers pass their batches through it, and die of a bus error when it is full",)
    fixes = (fix, Fix("or load without workers, which is slower", "DataLoader(..., num_workers=0)"))
    return CAUSE.on_machine(headline, evidence, fixes, is_error=False, confidence="likely")
