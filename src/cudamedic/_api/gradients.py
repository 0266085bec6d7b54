"""Lets backward passes be undone, while the gradients from before them are kept.

What a hook has done with a gradient, such as stepping an optimizer, cannot be undone.
"""

from collections.abc import Iterable, Iterator

import torch


def leaves_of(loss: torch.Tensor) -> Iterator[torch.Tensor]:
    """The tensors whose `.grad` a backward pass would add to, except those that a reentrant checkpoint hides."""
    waiting = [loss.grad_fn] if loss.grad_fn else []
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        if type(node).__name__ == "AccumulateGrad":
            yield node.variable  # type: ignore[attr-defined]
        for following, _ in node.next_functions:
            if following is not None and following not in seen:
                seen.add(following)
                waiting.append(following)


class Attempt:
    """Backward passes that count all together, or not at all.

    Earlier gradients are set aside, which costs no copy but leaves two sets on the GPU. With `copies_to_host` they stay
    in use, and a copy on the host is what `undo` restores.
    """

    def __init__(self, *, copies_to_host: bool) -> None:
        self._copies_to_host = copies_to_host
        self._earlier: dict[torch.Tensor, torch.Tensor | None] = {}
        self._copies: dict[torch.Tensor, torch.Tensor] = {}

    @property
    def has_set_aside(self) -> bool:
        return any(grad is not None and leaf not in self._copies for leaf, grad in self._earlier.items())

    def cover(self, leaves: Iterable[torch.Tensor]) -> None:
        """To be called before a backward pass reaches these."""
        for leaf in leaves:
            if leaf.requires_grad and leaf not in self._earlier:
                grad = leaf.grad
                if grad is not None and self._copies_to_host and not grad.is_sparse:
                    self._copies[leaf] = grad.detach().to("cpu", copy=True)
                    self._earlier[leaf] = grad
                else:
                    self._earlier[leaf], leaf.grad = grad, None

    @torch.no_grad()
    def undo(self) -> None:
        for leaf, grad in self._earlier.items():
            leaf.grad = grad.copy_(self._copies[leaf]) if grad is not None and leaf in self._copies else grad

    @torch.no_grad()
    def keep(self) -> None:
        """Adds in place, as autograd does: an optimizer may hold the earlier tensors, and memory may be short."""
        for leaf, grad in self._earlier.items():
            if grad is not None and leaf not in self._copies:
                new = leaf.grad
                leaf.grad = grad if new is None else new + grad if grad.is_sparse else grad.add_(new)
