import re

from ...._core import wording
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from . import CAUSE

_SIZE = re.compile(r"size mismatch for (\S+): .*?Size\(\[(.*?)\]\) from checkpoint.*?Size\(\[(.*?)\]\)")
_OPTIMIZER = re.compile(r"loaded state dict (contains a parameter group|has a different number of parameter groups)")
_WRAPPERS = {"module.": "DataParallel or DDP", "_orig_mod.": "`torch.compile`", "model.": "an outer module"}
_MAX_NAMED = 3
_NOT_STRICT = "`strict=False`: it skips what does not match by name, in silence, and those layers stay random"


def rule(run: Run) -> Finding | None:
    failure = run.failure
    if failure is None:
        return None
    if _OPTIMIZER.search(failure.message):
        headline = "the saved optimizer trained other parameters than this one does"
        fix = Fix(
            "make the optimizer over the same parameters, in the same groups, as when it was saved, or start anew"
        )
        return Finding(CAUSE.id, headline, failure.place, None, (wording.message(failure),), (fix,))
    if "ignore_mismatched_sizes" in failure.message:
        headline = "the pretrained weights have other sizes than the model that was asked for"
        fix = Fix("if only the head is to differ, let it start afresh", "ignore_mismatched_sizes=True")
        return Finding(CAUSE.id, headline, failure.place, None, (wording.message(failure),), (fix,))
    if not re.search(r"Error\(s\) in loading state_dict|Expected state_dict to be dict-like", failure.message):
        return None
    lines = (re.search(rf"{kind} key\(s\) in state_dict: (.*)", failure.message) for kind in ("Missing", "Unexpected"))
    missing, unexpected = (re.findall(r'"([^"]+)"', line[1]) if line else [] for line in lines)
    sizes = _SIZE.findall(failure.message)
    evidence = [f"`{key}` is [{saved}] in the checkpoint, and [{own}] in the model" for key, saved, own in sizes]
    del evidence[_MAX_NAMED:]
    for side, keys in (("checkpoint", missing), ("model", unexpected)):
        evidence += [f"the {side} lacks {wording.some([f'`{key}`' for key in keys], _MAX_NAMED)}"] if keys else []
    headline, fix = _explain(missing, unexpected, sizes)
    stack = failure.context.stack
    origin = wording.first_line([place.file for place in stack], r"torch\.save\(") if not sizes else None
    return Finding(CAUSE.id, headline, failure.place, origin, tuple(evidence), (fix,), wrong_advice=(_NOT_STRICT,))


def _explain(missing: list[str], unexpected: list[str], sizes: list[tuple[str, str, str]]) -> tuple[str, Fix]:
    if not (missing or unexpected or sizes):
        return "the file holds a whole model, not its weights", Fix("use it as the model, or take its `.state_dict()`")
    for prefix, wrapper in _WRAPPERS.items():
        if missing and f"{prefix}{missing[0]}" in unexpected:
            code = f'state = {{key.removeprefix("{prefix}"): value for key, value in state.items()}}'
            headline = f"the checkpoint's keys begin with `{prefix}`, since it was saved from inside {wrapper}"
            return headline, Fix("take the prefix off", code)
        if unexpected and f"{prefix}{unexpected[0]}" in missing:
            why = f"since it is inside {wrapper}, and the checkpoint's do not"
            fix = Fix("load into the inner model, or before wrapping", f"model.{prefix}load_state_dict(state)")
            return f"the model's keys begin with `{prefix}`, {why}", fix
    if nested := next((key for key in unexpected if re.fullmatch(r"(model|net)?_?(state(_dict)?)?", key)), None):
        return f"the weights are one entry of the checkpoint, `{nested}`", Fix("load that entry", f'state["{nested}"]')
    layers = list(dict.fromkeys(key.rpartition(".")[0] or key for key, _, _ in sizes))
    if len(layers) == 1:
        text = f"make `{layers[0]}` as it was saved; or, to train a new one, replace it after loading"
        return f"`{layers[0]}` has another size in the checkpoint than in the model", Fix(text)
    return "the checkpoint is of another model", Fix("build the model with the settings that it was saved with")
