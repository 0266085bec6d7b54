import re

from ...._core import wording
from ...._core.facts import Assertion, Failure, Module
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from . import CAUSE

_MESSAGE = re.compile(
    r"shapes cannot be multiplied|must match the size of tensor|[Ss]izes of tensors must match"
    r"|is invalid for input of size"
    r"|stack expects each tensor|[Ee]xpected input batch_size|to have \d+ channels|[Ss]ize mismatch|[Ss]hape mismatch"
    r"|must be the same as input size|target size .* different to the input size|[Ee]xpected target size"
    r"|must be equal to input_size|Expected hidden|Given normalized_shape|should contain \d+ elements"
    r"|Output size is too"
    r"|Kernel size can't be greater|[Ee]xpected .{0,40}\d-?D.{0,60}(input|tensor)|target tensor expected"
    r"|must match the existing size|doesn't match the broadcast shape|does not match the shape of the indexed"
    r"|Expected size for first two dimensions|same number of dimensions|does not broadcast"
    r"|expecting embedding dimension"
    r"|weight tensor should be defined either|The shape of the .*mask|only batches of spatial targets"
    r"|must be a 3D tensor"
    r"|input and target batch or spatial sizes|Input (height|width|image size).* doesn't match|channel dimension of the"
    r"|each element in list of batch should be of equal size|Trying to resize storage that is not"
    r"|divisible by num_groups"
    r"|Dimension out of range|inconsistent tensor size|number of dimensions in the tensor input"
)
_MAX_TENSORS = 4


def rule(run: Run) -> Finding | None:
    if run.assertion and run.assertion.kind == "count":
        return _too_few_elements(run.assertion)
    failure = run.failure
    if failure is None or failure.package in ("numpy", "sklearn", "pandas") or not _MESSAGE.search(failure.message):
        return None
    module = failure.context.module
    named = [tensor for tensor in failure.tensors if tensor.variable and not tensor.holder][:_MAX_TENSORS]
    evidence = [f"{wording.name(tensor)} is {wording.shape(tensor.shape)}" for tensor in named]
    origin = next((tensor.origin for tensor in (*named, *failure.tensors) if tensor.origin), None)
    if module and module.settings and (known := _at_layer(failure, module)):
        headline, fixes = known
        evidence.append(wording.layer(module))
        origin = module.made or origin
    else:
        headline, fixes = _elsewhere(failure)
    evidence += [*wording.circumstances(failure.context), wording.message(failure)]
    return Finding(CAUSE.id, headline, failure.place, origin, tuple(evidence), fixes)


def _too_few_elements(fact: Assertion) -> Finding:
    headline = f"the mask of `masked_scatter` selects {fact.value:,} elements, but its source has {fact.high:,}"
    shapes = [f"{wording.name(each)} is {wording.shape(each.shape)}" for each in (fact.values, fact.subject) if each]
    fix = Fix(
        "give one row of the source for each position in the mask. For images or audio in a prompt, let the model's "
        "processor insert the placeholder tokens, and see that no sample has more of them than it has features"
    )
    evidence = (*shapes, *wording.circumstances(fact.context))
    return Finding(CAUSE.id, headline, fact.context.place, fact.values.origin, evidence, (fix,))


def _at_layer(failure: Failure, module: Module) -> tuple[str, tuple[Fix, ...]] | None:
    patterns = {
        "features": (r"multiplied \(\d+x(?P<given>\d+) and (?P<wanted>\d+)x", "in_features"),
        "channels": (r"to have (?P<wanted>\d+) channels, but got (?P<given>\d+)", "in_channels"),
        "features in each step": (r"input_size\. Expected (?P<wanted>\d+), got (?P<given>\d+)", "input_size"),
        "channels to normalise": (r"should contain (?P<given>\d+) elements not (?P<wanted>\d+)", "num_features"),
    }
    for noun, (pattern, setting) in patterns.items():
        if match := re.search(pattern, failure.message):
            headline = f"`{module.name}` takes {match['wanted']} {noun}, but was given {match['given']}"
            resize = Fix("if the input is right, make the layer fit it", f"{setting}={match['given']}", True)
            reshape = Fix("if the layer is right, look at the step before it: a missing `flatten(1)`, or axes swapped")
            if noun == "channels" and {match["wanted"], match["given"]} <= {"1", "3", "4"}:
                return headline, (Fix("give every image the same colour mode", 'image.convert("RGB")'), resize)
            if failure.context.steps_done:
                return headline, (Fix("it worked before, so this input differs: prepare it as the training data was"),)
            return headline, (resize, reshape)
    return None


def _elsewhere(failure: Failure) -> tuple[str, tuple[Fix, ...]]:
    message, loader = failure.message, failure.loader
    if re.search(r"stack expects|of equal size|resize storage", message) and failure.package == "torch" and loader:
        fix = Fix("give them one size: resize or crop images, and pad sequences in a `collate_fn`", "pad_sequence")
        return "the samples of one batch have different sizes", (fix,)
    left = loader.samples % loader.batch_size if loader and loader.samples and loader.batch_size else 0
    if loader and left and failure.context.steps_done and re.search(rf"\b{loader.batch_size}\b", message):
        fixes = (
            Fix("take the batch's size from the batch, not from a constant", "x.size(0)"),
            Fix("or drop the last short batch", "drop_last=True", True),
        )
        samples = wording.counted(left, "sample")
        return f"the last batch has {samples}, and this line counts on {loader.batch_size}", fixes
    if "The expanded size of the tensor" in message:
        fix = Fix("check that the slice does not run past the end, where it is cut short")
        return "a tensor does not fit the slice or the shape that it is put into", (fix,)
    if re.search(r"target|batch_size", message, re.IGNORECASE):
        text = (
            "cross-entropy takes scores of (N, C, ...) with labels of (N, ...); other losses take equal shapes, so "
            "`squeeze(1)` or `unsqueeze(1)` one of them. If N differs, look for a `view(-1, ...)` in the model"
        )
        return "the loss's output and target do not fit each other", (Fix(text),)
    fix = Fix("print the shapes going into this line, and follow the odd one back to where it is made")
    return "the sizes of the tensors at this line do not agree", (fix,)
