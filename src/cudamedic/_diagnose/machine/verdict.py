"""Applies the rules to what was seen of a machine."""

import collections
import dataclasses

from ..._core import wording
from ..._core.facts.machine_survey import Survey
from ..._core.findings import Finding, Verdict
from ..._core.results.env import MachineReport
from .. import causes
from ..causes.cuda_init_failed.on_machine import unexplained
from ..causes.shared.machine_wording import quote
from . import notes


def diagnose(survey: Survey) -> MachineReport:
    findings = _findings(survey)
    verdict, summary = _verdict(survey, findings)
    not_checked = (*([summary] if verdict == "inconclusive" else []), *notes.not_checked(survey))
    names = [gpu.name for gpu in survey.driver.gpus if gpu.name] or [device.name for device in survey.trial.devices]
    machine = ", ".join(name if n == 1 else f"{n} x {name}" for name, n in collections.Counter(names).items())
    return MachineReport(
        "env",
        verdict,
        summary,
        machine,
        findings,
        notes=tuple(notes.notes(survey, findings)),
        not_checked=not_checked,
        inventory=survey,
    )


def _findings(survey: Survey) -> tuple[Finding, ...]:
    found = {cause: finding for cause, rule in causes.rules("on_machine").items() if (finding := rule(survey))}
    # A rule claims a failed step by quoting it. No failure may go unreported.
    quoted = {line for finding in found.values() for line in finding.evidence}
    if left := [step for step in survey.failures() if quoted.isdisjoint(quote([step]))]:
        last_resort = unexplained(survey, left)
        if earlier := found.get(last_resort.cause):
            evidence = (*earlier.evidence, *quote(left))
            last_resort = dataclasses.replace(earlier, evidence=evidence, severity="error")
        found[last_resort.cause] = last_resort
    return tuple(sorted(found.values(), key=lambda finding: finding.severity != "error"))


def _verdict(survey: Survey, findings: tuple[Finding, ...]) -> tuple[Verdict, str]:
    counts = collections.Counter(finding.severity for finding in findings)
    tally = wording.listed(wording.counted(count, severity) for severity, count in counts.items()) if counts else ""
    if counts["error"]:
        return "fail", tally
    if not survey.python.has_torch:
        return "inconclusive", f"{survey.python.executable} has no torch, so CUDA was not tried"
    if survey.is_for_other_gpus:
        return "inconclusive", "this torch is for AMD GPUs, which cudamedic does not check"
    if not survey.proven_gpus:
        return "inconclusive", "no computation could be tried on a GPU"
    gpus = wording.counted(len(survey.proven_gpus), "virtual GPU" if survey.host.has_virtual_gpus else "GPU")
    return "pass", f"a kernel, a matmul and a convolution ran on {gpus}" + (f"; {tally}" if tally else "")
