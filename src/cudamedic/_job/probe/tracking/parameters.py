"""Lists a model's weights several times quicker than `Module.parameters`, which also works out their names."""

from torch import Tensor, nn


def parameters_of(model: nn.Module) -> list[Tensor]:
    """Each once, in no particular order."""
    modules, seen, weights = [model], {id(model)}, {}
    for module in modules:
        for weight in module._parameters.values():
            if weight is not None:
                weights[id(weight)] = weight
        for child in module._modules.values():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                modules.append(child)
    return list(weights.values())
