from ...._core.facts.machine_survey import Survey
from ...._core.findings import Finding, Fix
from ..shared.machine_wording import quote
from . import CAUSE


def rule(survey: Survey) -> Finding | None:
    failures = survey.failures(r"uncorrectable (?:ECC|NVLink) error|the GPU computed")
    lost = [gpu for gpu in survey.driver.gpus if gpu.is_lost]
    if not failures and not lost:
        return None
    follow_ons = survey.failures(during=("start",)) if lost else []
    evidence = [f"NVML says of GPU {gpu.nvml_index}: {gpu.error}" for gpu in lost] + quote([*failures, *follow_ons])
    fixes = (
        Fix("look for an Xid, the driver's record of a fault", "sudo dmesg | grep Xid", needs_root=True),
        Fix(
            "reboot once the GPUs' jobs have ended; if it comes back, have the card, its power and its cooling checked"
        ),
    )
    headline = "a GPU gives faulty results" if failures else f"the driver has lost GPU {lost[0].nvml_index}"
    return CAUSE.on_machine(
        headline, evidence, fixes, is_error=bool(failures) or not survey.proven_gpus, confidence="likely"
    )
