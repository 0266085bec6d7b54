"""From this machine to its report."""

import collections
import dataclasses
import os
import sys
from dataclasses import dataclass

from ..._collect.machine.host import read_host, with_holders_named
from ..._collect.machine.library_path import read_library_path
from ..._collect.machine.mask import confirmed, read_mask
from ..._collect.machine.nvml import read_driver
from ..._collect.machine.toolkit import read_toolkit
from ..._collect.machine.torch_check import try_torch
from ..._core import wording
from ..._core.facts.machine_survey import Survey
from ..._core.findings import Finding, Report, Verdict
from .. import causes
from ..causes.cuda_init_failed.on_machine import unexplained
from ..causes.shared.machine_wording import quote
from . import notes as remarks

STEP_SECONDS = 60.0


@dataclass(frozen=True, kw_only=True)
class MachineReport(Report):
    inventory: Survey


def check_machine(python: str = sys.executable, step_seconds: float = STEP_SECONDS) -> MachineReport:
    """`python` is the interpreter whose torch is examined; `step_seconds` limits each step of the trial."""
    variables = dict(os.environ)
    driver = read_driver()  # before the trial, whose own memory must not count
    mask = read_mask(variables, driver.gpus)
    interpreter, trial = try_torch(python, variables, driver.gpus, mask, step_seconds)
    host = read_host(variables)  # after it, since starting CUDA makes /dev/nvidia-uvm
    survey = Survey(
        host,
        with_holders_named(driver, host),
        confirmed(mask, driver.gpus, trial.devices),
        interpreter,
        trial,
        read_toolkit(variables, host.system),
        read_library_path(variables),
    )
    return diagnose(survey)


def diagnose(survey: Survey) -> MachineReport:
    findings = _findings(survey)
    verdict, summary = _verdict(survey, findings)
    not_checked = [summary] * (verdict == "inconclusive") + list(remarks.not_checked(survey))
    names = [gpu.name for gpu in survey.driver.gpus if gpu.name] or [device.name for device in survey.trial.devices]
    machine = ", ".join(name if n == 1 else f"{n} x {name}" for name, n in collections.Counter(names).items())
    notes = tuple(remarks.notes(survey, findings))
    return MachineReport("env", verdict, summary, machine, findings, (), notes, tuple(not_checked), inventory=survey)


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
