"""Works out, for an error about devices, which tensor is the one in the wrong place."""

import re
from collections import Counter
from dataclasses import dataclass

from ...._core.facts import Failure, Tensor

_MESSAGE = re.compile(
    r"Expected all tensors to be on the same device|not at the same device|on the same device as|must be on the same"
    r"|should be either on cpu or on the same|to have the same device|must have its parameters and buffers on device"
    r"|Expected a '\w+' device type for generator|expected (it|them) to be on|to be on (the same )?(GPU|CUDA|cuda)"
    r"|[Ee]xpected .{0,60}\bdevice\b.{0,40}(but|got)|must be a CUDA tensor"
    r"|No backend type associated with device type cpu|Tensors must be CUDA|device_ids and output_device arguments"
    r"|should be a 1D CPU int64 tensor, but got 1D cuda|device \d+ does not equal \d+"
    r"|type \(torch\.\w+Tensor\) and \w+ type \(torch\.cuda\."
    r"|type \(torch\.cuda\.\w+\) and \w+ type \(torch\.\w+Tensor\)"
    r"|type \(CPU\w+Type\) and \w+ type \(CUDA|type \(CUDA\w+Type\) and \w+ type \(CPU"
)
_WEIGHTS = ("parameter", "buffer")


def is_about_devices(failure: Failure) -> bool:
    return bool(_MESSAGE.search(failure.message))


@dataclass(frozen=True)
class Misplaced:
    stray: Tensor
    partner: Tensor  # on the device where the work is meant to happen

    @staticmethod
    def of(failure: Failure) -> "Misplaced | None":
        """None if the failing line's tensors are all on one device, as far as they could be found."""
        usable = [tensor for tensor in failure.tensors if tensor.device != "cpu" or tensor.shape]
        arguments = [tensor for tensor in usable if tensor.argument]
        tensors = arguments if len({tensor.device for tensor in arguments}) > 1 else usable
        counts = Counter(tensor.device for tensor in tensors)
        if len(counts) < 2:
            return None

        def belongs(tensor: Tensor) -> tuple[bool, bool, bool, bool, int]:
            is_weight = tensor.holder is not None and tensor.holder.kind in _WEIGHTS
            is_loose = tensor.holder is not None and not is_weight
            # Work on any other GPU than 0 was asked for; a tensor on 0 may be there by default.
            return tensor.device != "cpu", not is_loose, is_weight, tensor.device != "cuda:0", counts[tensor.device]

        partner = max(tensors, key=belongs)
        strays = [tensor for tensor in tensors if tensor.device != partner.device]
        stray = strays[0]
        if not stray.holder and not stray.variable:  # it may have been computed from an attribute that the line names
            named = (each for each in usable if each.device == stray.device and (each.holder or each.variable))
            stray = next(named, stray)
        return Misplaced(stray, partner)
