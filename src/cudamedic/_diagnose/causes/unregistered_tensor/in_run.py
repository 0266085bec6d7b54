from ...._core import wording
from ...._core.facts import Holder, Tensor
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from ..shared.placement import Misplaced, is_about_devices
from . import CAUSE


def rule(run: Run) -> Finding | None:
    failure = run.failure
    misplaced = Misplaced.of(failure) if failure and is_about_devices(failure) else None
    holder = misplaced.stray.holder if misplaced else None
    if failure is None or misplaced is None or holder is None or holder.kind not in ("attribute", "container"):
        return None
    if holder.is_reassigned or (holder.assigned and holder.assigned.function == "forward"):  # it is made anew later
        return None
    stray, target = misplaced.stray, misplaced.partner.device
    what = "a plain attribute" if holder.kind == "attribute" else "a plain Python container"
    mover = "DataParallel does not copy it" if failure.context.is_replica else "it does not move with its module"
    owner = holder.module
    evidence = (
        f"only parameters, buffers and registered sub-modules follow the {owner.kind} that holds it",
        f"the tensor is {wording.shape(stray.shape)}, on {stray.device}; the other operand is on {target}",
        *wording.circumstances(failure.context),
        wording.message(failure),
    )
    attribute = holder.attribute if owner.name == owner.kind else f"{owner.name}.{holder.attribute}"
    headline = f"`{attribute}` is {what}, so {mover}: it stays on {stray.device} while the input is on {target}"
    return Finding(CAUSE.id, headline, failure.place, holder.assigned or stray.origin, evidence, (_fix(holder, stray),))


def _fix(holder: Holder, tensor: Tensor) -> Fix:
    name = holder.attribute
    assignment = holder.assigned.source if holder.assigned else ""
    value = assignment.partition("=")[2].strip() if assignment.startswith(f"self.{name} =") else ""
    if value.count("(") != value.count(")") or value.count("[") != value.count("]") or "#" in value:
        value = ""
    value = value.removesuffix(".cuda()") or "..."
    if holder.holds_modules:
        kind = "ModuleDict" if value.startswith(("{", "dict(")) else "ModuleList"
        text = "register the layers; as it is, the optimizer does not train them and checkpoints lack them"
        return Fix(text, f"self.{name} = nn.{kind}({value})")
    if holder.kind == "container":
        return Fix("register each tensor with `register_buffer`, or keep trained ones in an `nn.ParameterList`")
    if tensor.requires_grad:
        return Fix(
            f"make `{name}` a parameter, and move the module rather than the tensor", f"self.{name} = nn.Parameter(...)"
        )
    return Fix("register it as a buffer", f'self.register_buffer("{name}", {value})')
