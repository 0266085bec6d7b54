"""Names the parameters whose gradients a DistributedDataParallel is still waiting for."""

import re
from typing import Any

from torch.nn.parallel import DistributedDataParallel

from ...._core.facts.ranks import Unused, UnusedLayer
from ...._core.source import syntax
from ..tracking.module_names import Models

UNFINISHED = "Expected to have finished reduction"
_MAX_LAYERS = 50


def find(wrapped_at: dict[int, tuple[str, int] | None]) -> Unused | None:
    """Never call it during a backward pass, when every reduction is unfinished and the reducer is locked."""
    models = Models({})
    for wrapper in models.modules:
        if isinstance(wrapper, DistributedDataParallel) and (indices := _unready(wrapper)) is not None:
            named = wrapper.module.named_parameters()  # in the order of the reducer's indices
            trained = [one for name, one in named if one.requires_grad and name not in wrapper.parameters_to_ignore]
            unready = {id(trained[index]) for index in indices}
            names = (
                (module, tuple(name for name, weight in module._parameters.items() if id(weight) in unready))
                for module in wrapper.module.modules()
            )
            layers = [UnusedLayer(models.describe(module), found) for module, found in names if found]
            line = wrapped_at.get(id(wrapper))
            place = syntax.place_at(line)
            return Unused(
                tuple(layers[:_MAX_LAYERS]), len(unready), len(trained), place, wrapper.find_unused_parameters
            )
    return None


def _unready(wrapper: Any) -> list[int] | None:
    try:
        if reducer := vars(wrapper).get("reducer"):
            reducer._check_reducer_finalized()
    except RuntimeError as error:
        listed = re.search(r"Parameter indices which did not receive grad for rank \d+:([\d ]*)", str(error))
        return [int(index) for index in listed[1].split()] if listed else []
    return None
