import ast
import re

from ...._core import wording
from ...._core.facts import Place, StackContext
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from ...._core.source import syntax
from . import CAUSE

_MESSAGE = re.compile(r"(?s)server socket has failed to (listen|bind).*(EADDRINUSE|[Aa]ddress already in use)")
_PORT = re.compile(r"port: (\d+)|\]:(\d+)")


def rule(run: Run) -> Finding | None:
    failure, process = run.failure, run.failed_process
    if failure is None or process is None or not _MESSAGE.search(failure.message):
        return None
    named = _PORT.search(failure.message)
    port = (named[1] or named[2]) if named else ""
    subject = f"port {port}" if port else "the port"
    evidence = (*wording.circumstances(failure.context), wording.message(failure))
    ranks = [other.rank for other in run.processes if other.rank and other is not process]
    if process.rank and any(rank.number == 0 and (rank.is_joining or rank.has_joined) for rank in ranks):
        headline = f"two of the job's processes take themselves for rank 0, and both open {subject}"
        fix = Fix("give each process its own rank; under torchrun, pass none", "dist.init_process_group(backend)")
        return Finding(CAUSE.id, headline, failure.place, None, evidence, (fix,))
    origin = _line_that_names(port, failure.context)
    if origin:
        fix = Fix(
            f"choose a free port at {wording.at(origin)}, the same on all ranks; a launcher's flag cannot change it"
        )
    elif process.rank:
        fix = Fix("choose a free port, the same on all ranks", "MASTER_PORT=29611")
    else:
        fix = Fix(
            "on one machine, let torchrun find a free port, or else name one with `--master-port`", "--standalone"
        )
    find = Fix("or see what holds it, which is often an earlier run that has not ended", f"ss -ltnp 'sport = :{port}'")
    headline = f"{subject}, where the ranks are to meet, is held by another process on this machine"
    return Finding(CAUSE.id, headline, failure.place, origin, evidence, (fix, find) if port else (fix,))


def _line_that_names(port: str, context: StackContext) -> Place | None:
    for file in dict.fromkeys(place.file for place in reversed(context.stack) if port):
        for node in ast.walk(syntax.parse(file) or ast.Pass()):
            if isinstance(node, ast.Constant) and re.fullmatch(rf"(\S*:)?{port}", str(node.value)):
                return syntax.place(file, node.lineno)
    return None
