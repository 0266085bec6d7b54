"""Runs a batch in smaller pieces when memory runs out, and adds up the gradients that the whole batch would give.

It cannot see whether the loss compares samples with each other, as a contrastive one does. Buffers and random
generators are not wound back after a failed attempt. torch is imported only when a splitter is made.
"""

from __future__ import annotations

import gc
import math
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, SupportsFloat, TypeVar

from .._core.errors import MisuseError
from . import batches

if TYPE_CHECKING:
    import torch

    from .gradients import Attempt

Batch = TypeVar("Batch")

_SHORTAGES = (
    *("out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC_FAILED", "_DEVICE_ALLOCATION_FAILED"),
    *("unable to find an engine", "Unable to find a valid cuDNN algorithm"),  # no workspace could be allocated
)
_DISTRIBUTED = frozenset({"DistributedDataParallel", "FullyShardedDataParallel", "FSDPModule", "DeepSpeedEngine"})


class BatchSplitter:
    """Stands in for the forward and backward passes of a training step. Make it once, before the loop.

    `size` is the most samples in a piece. It is None until memory has run out, then the size that worked; it may be
    set. `dim` is the samples' axis in the batch's tensors, and `scaler` is the GradScaler, if the job has one.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        *,
        size: int | None = None,
        dim: int = 0,
        scaler: torch.amp.GradScaler | None = None,
    ) -> None:
        import torch

        if not isinstance(model, torch.nn.Module):
            raise MisuseError(f"BatchSplitter takes the model, an nn.Module, not {type(model).__name__}")
        if not isinstance(dim, int) or dim < 0:
            raise MisuseError(f"`dim` must be 0 or more, not {dim!r}")
        self.size = size
        self._model, self._dim, self._scaler = model, dim, scaler
        self._copies_to_host = False
        self._has_warned = False
        self._refuse_ranks()

    def backward(
        self,
        compute_loss: Callable[[Batch], torch.Tensor],
        batch: Batch,
        *,
        reduction: Literal["mean", "sum"] = "mean",
        weight: Callable[[Batch], SupportsFloat] | None = None,
    ) -> torch.Tensor:
        """Adds the batch's gradients to `.grad`, as `compute_loss(batch).backward()` would, and gives its loss.

        `reduction` is what the loss does over a piece. A mean is taken to be over samples, unless `weight` gives what
        it divides by, such as the piece's number of counted tokens. On any error, the gradients are left as they were.
        Running out of memory is raised only if a single sample does not fit.
        """
        import torch

        from .gradients import Attempt

        if reduction not in ("mean", "sum") or (weight and reduction == "sum"):
            raise MisuseError('`reduction` must be "mean" or "sum", and only a mean takes a `weight`')
        if self.size is not None and (not isinstance(self.size, int) or self.size < 1):
            raise MisuseError(f"`size` must be a positive whole number or None, not {self.size!r}")
        samples = batches.count_samples(batch, self._dim)
        size, copies_to_host = self.size, self._copies_to_host
        while True:
            spans = batches.even_spans(samples, size or samples)
            attempt = Attempt(copies_to_host=copies_to_host)
            try:
                pieces = [batches.cut(batch, span, self._dim) for span in spans] if spans[1:] else [batch]
                shares = _shares(pieces, spans, weight) if reduction == "mean" else [1.0] * len(pieces)
                loss = self._run(compute_loss, pieces, shares, attempt)
            except BaseException as error:
                attempt.undo()
                if not _is_shortage(error) or (spans[0].stop == 1 and (copies_to_host or not attempt.has_set_aside)):
                    raise
            else:
                attempt.keep()
                self.size, self._copies_to_host = size, copies_to_host
                return loss
            # Only here, past the `except`, has the error let go of its frames and their tensors.
            gc.collect()  # an error that DataParallel has passed on is in a cycle with its frames
            torch.cuda.empty_cache()
            if spans[0].stop > 1:
                size = math.ceil(spans[0].stop / 2)
            else:
                size, copies_to_host = self.size, True

    def _run(
        self,
        compute_loss: Callable[[Batch], torch.Tensor],
        pieces: Sequence[Batch],
        shares: Sequence[float],
        attempt: Attempt,
    ) -> torch.Tensor:
        import torch

        if len(pieces) > 1:
            self._warn_of_batch_norm()
        attempt.cover(self._model.parameters())
        # A mean over nothing is nan, so a piece with no weight is left out.
        parts = [
            self._run_piece(compute_loss(piece), share, attempt)
            for piece, share in zip(pieces, shares, strict=True)
            if share
        ]
        return torch.stack(parts).sum()

    def _run_piece(self, loss: torch.Tensor, share: float, attempt: Attempt) -> torch.Tensor:
        import torch

        from .gradients import leaves_of

        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            given = f"shape {list(loss.shape)}" if isinstance(loss, torch.Tensor) else type(loss).__name__
            raise MisuseError(f"the function must return the piece's loss as a tensor of one number, not {given}")
        attempt.cover(leaves_of(loss))
        with torch.autocast(loss.device.type, enabled=False):  # the caller's autocast is for the forward pass only
            part = loss.reshape(()).to(torch.promote_types(loss.dtype, torch.float32)) * share
            (part if self._scaler is None else self._scaler.scale(part)).backward()
        return part.detach()

    def _refuse_ranks(self) -> None:
        kinds = {kind.__name__ for module in self._model.modules() for kind in type(module).__mro__}
        if found := sorted(kinds & _DISTRIBUTED):
            raise MisuseError(
                f"BatchSplitter cannot be used with {found[0]}: a rank that tried again alone would leave the others "
                "waiting. Find the size with `cudamedic fit`, and accumulate gradients under `no_sync()`"
            )

    def _warn_of_batch_norm(self) -> None:
        from torch.nn.modules.batchnorm import _BatchNorm

        if self._has_warned:
            return
        for name, module in self._model.named_modules():
            if isinstance(module, _BatchNorm) and (module.training or module.running_mean is None):
                self._has_warned = True
                warnings.warn(
                    f"the batch runs in pieces, so BatchNorm (`{name or 'model'}`) sees one piece at a time, and the "
                    "gradients differ from the whole batch's. GroupNorm and LayerNorm do not depend on the batch",
                    stacklevel=4,
                )
                return


def _shares(
    pieces: Sequence[Any], spans: Sequence[slice], weight: Callable[[Any], SupportsFloat] | None
) -> list[float]:
    weights = [float(weight(piece)) for piece in pieces] if weight else []
    if not all(0 <= each < math.inf for each in weights):
        raise MisuseError(f"`weight` must give a finite number of 0 or more, not {min(weights)} to {max(weights)}")
    if not any(weights):  # if nothing at all counts, the loss is what the whole batch's would be
        weights = [span.stop - span.start for span in spans]
    total = sum(weights)
    return [each / total for each in weights]


def _is_shortage(error: BaseException) -> bool:
    import torch

    is_worded_so = isinstance(error, RuntimeError) and any(words in str(error) for words in _SHORTAGES)
    return isinstance(error, torch.cuda.OutOfMemoryError) or is_worded_so
