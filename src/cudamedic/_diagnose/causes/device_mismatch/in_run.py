import re

from ...._core import wording
from ...._core.facts import Failure, Tensor
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from ...._core.source import syntax
from ..shared.placement import Misplaced, is_about_devices
from . import CAUSE

_DEFAULT_GPU = re.compile(r"""\.cuda\(\s*\)|torch\.cuda\.\w+Tensor|["']cuda["']""")
_CHOOSES_GPU = re.compile(r"\.(to|cuda)\(")
_MAKES_TENSOR = re.compile(r"torch\.(zeros|ones|rand|full|empty|eye|arange|linspace|tensor)")


def rule(run: Run) -> Finding | None:
    failure = run.failure
    if failure is None or not is_about_devices(failure):
        return None
    context = (*wording.circumstances(failure.context), wording.message(failure))
    misplaced = Misplaced.of(failure)
    special = _special_case(failure)
    if special or misplaced is None:
        general = "tensors on different devices meet", Fix("move them to one device first, with `.to(device)`")
        headline, fix = special or general
        return Finding(CAUSE.id, headline, failure.place, None, context, (fix,))

    stray, partner = misplaced.stray, misplaced.partner
    one, other = _name(stray, "a tensor"), _name(partner, "the other operand")
    headline = f"{one} is on {stray.device}, but {other} is on {partner.device}"
    if failure.context.phase == "optimizer":
        both = f"{stray.device} and {partner.device}"
        headline = f"the optimizer's state and its weights are on different devices: {both}"
    evidence = (f"the tensor on {stray.device} is {wording.shape(stray.shape)}, {stray.dtype}", *context)
    origin = stray.holder.module.made if stray.holder and stray.holder.kind == "parameter" else stray.origin
    return Finding(CAUSE.id, headline, failure.place, origin or stray.origin, evidence, _fixes(failure, misplaced))


def _name(tensor: Tensor, otherwise: str) -> str:
    is_layer = tensor.holder is not None and tensor.holder.attribute in ("weight", "bias")
    return f"the layer `{tensor.holder.module.name}`" if tensor.holder and is_layer else wording.name(tensor, otherwise)


def _special_case(failure: Failure) -> tuple[str, Fix] | None:
    if wanted := re.search(r"Expected a '(\w+)' device type for generator but found '(\w+)'", failure.message):
        text = "give the sampler, the DataLoader or the call a generator on the device that it draws on"
        headline = f"a {wanted[2]} generator is used to draw a {wanted[1]} tensor"
        return headline, Fix(text, f'generator=torch.Generator(device="{wanted[1]}")')
    if wanted := re.search(r"parameters and buffers on device (\S+) .* on device: (\S+)", failure.message):
        headline = f"DataParallel needs the model on {wanted[1]}, its first GPU, but it is on {wanted[2]}"
        return headline, Fix("move the model to the first of `device_ids`", f'model.to("{wanted[1]}")')
    if re.search("No backend type associated with device type cpu|Tensors must be CUDA", failure.message):
        fix = Fix("move it to this rank's GPU first; move a model before wrapping it", "tensor = tensor.to(device)")
        return "a CPU tensor is given to a collective, but NCCL takes only GPU tensors", fix
    if "device_ids and output_device arguments" in failure.message:
        fix = Fix("move it to this rank's GPU before wrapping it", "model.to(device)")
        return "the model is not on one GPU when DistributedDataParallel wraps it", fix
    if "1D CPU int64 tensor" in failure.message:
        return "the lengths of a packed sequence are on the GPU", Fix("they must stay on the CPU", "lengths.cpu()")
    return None


def _fixes(failure: Failure, misplaced: Misplaced) -> tuple[Fix, ...]:
    stray, partner = misplaced.stray, misplaced.partner
    neighbours = (other for other in failure.tensors if other.device == partner.device and not other.holder)
    device = next((f"{other.variable}.device" for other in neighbours if other.variable), f'"{partner.device}"')
    if stray.holder and stray.holder.kind in ("parameter", "buffer"):
        module = stray.holder.module.name
        made = stray.holder.module.made
        forwards = (place for place in failure.context.stack if place.function == "forward")
        if made and any(syntax.share_function(place, made) for place in forwards):
            text = "make the layer in `__init__`: one made in `forward` is new, untrained and on the CPU each time"
            return (Fix(text),)
        if stray.device != "cpu":
            return (Fix(f"move the input to the GPU of `{module}` before the call, or put both on one GPU"),)
        text = f"`{module}` was never moved, or was made after the model was: move it too"
        return (Fix(text, f'.to("{partner.device}")'),)
    if failure.context.phase == "optimizer":
        return (Fix("move the model to its GPU first, and only then make the optimizer or load its state"),)
    source = stray.origin.source if stray.origin else ""
    name = stray.variable or "tensor"
    fixes = [Fix("move it just before this line; `.to()` returns a new tensor", f"{name} = {name}.to({device})")]
    if dropped := stray.dropped_move:
        text = f"`.to()` and `.cuda()` return a new tensor, and {wording.at(dropped)} throws it away: assign it"
        fixes = [Fix(text, f"{dropped.source.partition('.')[0]} = {dropped.source}")]
    elif re.search(r"Dataset|DataLoader|^return\b.*self\.", source):
        pass  # the data is best left on the CPU, and each batch moved
    elif stray.origin and _CHOOSES_GPU.search(source):
        fixes.insert(0, Fix(f"send it to the right GPU at {wording.at(stray.origin)}", f'.to("{partner.device}")'))
    elif stray.origin and _MAKES_TENSOR.search(source):
        # The variables of the failing line may not exist yet where the tensor is made.
        is_at_hand = syntax.is_bound_at(stray.origin, device.partition(".")[0])
        where = device if is_at_hand else f'"{partner.device}"'
        fixes.insert(0, Fix(f"make it on the right device at {wording.at(stray.origin)}", f"device={where}"))
    if stray.device == "cuda:0" and _DEFAULT_GPU.search(source) and not failure.context.is_replica:
        text = "code that names no GPU gets the current one, which is 0: choose it once, before any other CUDA call"
        fixes.insert(0, Fix(text, f'torch.cuda.set_device("{partner.device}")'))
    return tuple(fixes)
