"""Which GPUs CUDA_VISIBLE_DEVICES shows, and under which numbers.

The rules are those of `_parse_visible_devices` in torch 2.14, which imitates the driver. MIG instances are unknown.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from ..._core.facts.machine import Device, Gpu, Mask


def read_mask(variables: Mapping[str, str], gpus: Sequence[Gpu]) -> Mask:
    text = variables.get("CUDA_VISIBLE_DEVICES")
    if (text or "").startswith("MIG-"):
        return Mask(text, None)
    names_uuids = (text or "").startswith("GPU-")
    # By default CUDA puts the fastest card first, and NVML does not.
    is_certain = names_uuids or variables.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({g.name for g in gpus}) < 2
    if text is None:
        return Mask(None, tuple(range(len(gpus))), None, is_certain)
    indices, flaw = _parse(text, gpus, names_uuids)
    return Mask(text, indices, flaw, is_certain)


def confirmed(mask: Mask, gpus: Sequence[Gpu], devices: Sequence[Device]) -> Mask:
    """The mapping as torch saw it, if each of its devices can be told by its UUID."""
    indices = {gpu.uuid: gpu.nvml_index for gpu in gpus if gpu.uuid}
    if not devices or any(device.uuid not in indices for device in devices):
        return mask
    seen = tuple(indices[device.uuid or ""] for device in devices)
    return dataclasses.replace(mask, nvml_indices=seen, order_is_certain=True)


def _parse(text: str, gpus: Sequence[Gpu], names_uuids: bool) -> tuple[tuple[int, ...], str | None]:
    if not text.strip():
        return (), "an empty value hides every GPU"
    indices: list[int] = []
    seen: set[int | str] = set()
    flaws: list[str] = []
    is_ended = False  # an absent GPU ends the list, but a repeat after it still voids it
    for entry in text.rstrip(",").split(","):
        number = re.match(r"\s*([+-]?[0-9]{1,18})", entry)
        key: int | str
        if names_uuids and entry.startswith("GPU-"):
            key, matches = entry, [gpu.nvml_index for gpu in gpus if (gpu.uuid or "").startswith(entry)]
            absence = f"`{entry}` is the start of {'several UUIDs' if matches else 'no UUID'} here"
        elif not names_uuids and number and int(number[1]) >= 0:
            key = int(number[1])
            matches, absence = [key] if key < len(gpus) else [], f"there is no GPU {key}"
            if entry[number.end() :].strip():
                flaws.append(f"only the {key} of `{entry}` counts: put commas between the numbers")
        else:
            flaws.append(f"`{entry}` is not a GPU's {'UUID' if names_uuids else 'number'}, and ends the list")
            break
        if key in seen or (len(matches) == 1 and not is_ended and matches[0] in indices):
            return (), f"`{entry.strip()}` is named twice, which voids the whole list"
        seen.add(key)
        if len(matches) != 1:
            is_ended = True
            flaws.append(f"{absence}, and that ends the list")
        elif not is_ended:
            indices += matches
    return tuple(indices), next(iter(flaws), None)
