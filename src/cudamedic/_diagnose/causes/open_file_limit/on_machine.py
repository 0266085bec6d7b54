from ...._core.facts.machine_survey import Survey
from ...._core.findings import Finding, Fix
from . import CAUSE

_USUAL_LIMIT = 1024
_AMPLE_LIMIT = 65_536


def rule(survey: Survey) -> Finding | None:
    limit, ceiling = survey.host.open_file_limit, survey.host.open_file_ceiling or _AMPLE_LIMIT
    if limit is None or limit >= _USUAL_LIMIT:
        return None
    fix = Fix("raise the limit in this shell", f"ulimit -n {min(ceiling, _AMPLE_LIMIT)}")
    if ceiling < _USUAL_LIMIT:
        fix = Fix("raise `nofile` in /etc/security/limits.conf, or with Docker's `--ulimit`", needs_root=True)
    sharing = Fix("or share tensors by name", 'torch.multiprocessing.set_sharing_strategy("file_system")')
    headline = f"a process may open only {limit} files, where {_USUAL_LIMIT} or more is usual"
    evidence = ("each tensor from a DataLoader worker keeps a file open for as long as it lives",)
    return CAUSE.on_machine(headline, evidence, [fix, sharing], is_error=False, confidence="likely")
