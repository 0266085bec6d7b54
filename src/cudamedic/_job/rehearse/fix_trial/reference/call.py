"""One call of torch, whose arguments can be exchanged."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from ....operators.intercept import tensors_in

_IN_PLACE_OPERATORS = {
    "__setitem__",
    *(f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")),
}


class TorchCall(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "")

    @property
    def tensors(self) -> list[Tensor]:
        return tensors_in((*self.args, *self.kwargs.values()))

    @property
    def is_in_place(self) -> bool:
        return self.name in _IN_PLACE_OPERATORS or (self.name.endswith("_") and not self.name.endswith("__"))

    @property
    def written(self) -> list[Tensor]:
        """The operands that it changes, which no copy can stand in for."""
        return tensors_in(self.args[:1] if self.is_in_place else [self.kwargs.get("out")])

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> "TorchCall":
        """Those that it writes stay."""
        written = set(map(id, self.written))

        def changed(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(changed, value))
            return change(value) if isinstance(value, Tensor) and id(value) not in written else value

        return TorchCall(
            self.function, changed(self.args), {name: changed(value) for name, value in self.kwargs.items()}
        )
