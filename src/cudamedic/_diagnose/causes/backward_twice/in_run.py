from ...._core import wording
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from ...._core.source import variables
from . import CAUSE


def rule(run: Run) -> Finding | None:
    failure = run.failure
    if failure is None or "backward through the graph a second time" not in failure.message:
        return None
    place, old = failure.place, failure.backward.old_graph if failure.backward else None
    origin = old.made_at if old else None
    headline = "this backward pass reaches a graph that an earlier one has freed"
    fixes: tuple[Fix, ...] = (Fix("detach whatever is carried from one step to the next", "state = state.detach()"),)
    wrong_advice = ["`retain_graph=True`: every step's graph is then kept and walked again, until memory runs out"]
    if old and place and origin:
        outer = old.call or origin
        names = variables.carried(origin) or variables.carried(outer)
        what = wording.listed(f"`{name}`" for name in names) if names else "a tensor"
        if old.earlier_backward and (old.is_whole or wording.at(old.earlier_backward) != wording.at(place)):
            headline = f"the backward pass at {wording.at(old.earlier_backward)} has freed the graph of {what}"
            fixes = (
                Fix(
                    "if the first loss is not meant to train what made it, give that loss a detached copy", ".detach()"
                ),
                Fix("if both are, add them and go backward once", "(first_loss + second_loss).backward()"),
            )
            wrong_advice = []
        elif variables.is_before_loop(outer, failure.context.stack):
            names = variables.carried(outer) or names
            headline = f"{_quoted(names)} is computed once, before the loop, and the first step has freed its graph"
            fixes = (
                Fix("if it is a constant, compute it without a graph", "with torch.no_grad():"),
                Fix("if what makes it is being trained, compute it inside the loop"),
            )
            origin = outer
        else:
            if old.call and not any(name.startswith("self.") for name in names):
                origin, names = old.call, variables.carried(old.call) or names
            name = names[-1] if names else "state"
            headline = f"{_quoted(names)} is carried over from the last step with its graph, which that step has freed"
            fixes = (
                Fix("detach it between steps; for an LSTM, both tensors of the pair", f"{name} = {name}.detach()"),
                Fix("or start it afresh in each step, if the batches do not follow each other"),
            )
    evidence = tuple(wording.circumstances(failure.context))
    return Finding(CAUSE.id, headline, place, origin, evidence, fixes, wrong_advice=tuple(wrong_advice))


def _quoted(names: list[str]) -> str:
    return f"`{names[-1]}`" if names else "a tensor"
