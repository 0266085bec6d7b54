"""What to do about a job that is too large for its card, by what fills it."""

import dataclasses

from ...._core import wording
from ...._core.facts.memory import Batch
from ...._core.findings import Fix
from ...._core.hardware.cards import COMMON_CARDS, Card
from . import savings
from .shortfall import Shortfall
from .stages import USABLE_SHARE, Stage, overflowing

_NO_SMALLER_BATCH = "a smaller batch will not help"
_MODELS_PARTS = "the weights, gradients and optimizer state"


def evidence(short: Shortfall) -> list[str]:
    """What takes the room, and how far the job was followed."""
    stage, *others = overflowing(short)
    lines = []
    if stage.model_bytes:
        what = "the weights" if stage.model_bytes == stage.parts["weights"] else _MODELS_PARTS
        lines.append(f"{what} take {wording.roughly(stage.model_bytes)} of that")
    if stage.largest_part == "logits":
        lines.append(f"the logits and their copies take {wording.roughly(stage.parts['logits'])}")
    elif stage.largest_part == "kv_cache":
        lines.append(f"the KV cache takes {wording.roughly(stage.parts['kv_cache'])}")
    lines += [f"{_name_of(other)} needs about {wording.roughly(other.needed_bytes)}, too much also" for other in others]
    if short.is_need_known and not short.process.needs_are_complete:
        lines.append(
            "the job was followed through whole optimizer steps, but not to its end: a later part may need more"
        )
    return lines


def _name_of(stage: Stage) -> str:
    return "training" if stage.trains else "evaluation"


def fixes(short: Shortfall) -> list[Fix]:
    stage, *others = overflowing(short)
    found = _for_stage(short, stage)
    found[:1] = [dataclasses.replace(fix, text=fix.text.removeprefix("or ")) for fix in found[:1]]
    if (layer := short.fact.dominant_layer) and stage.fixed_bytes > stage.needed_bytes / 2:
        hint = ", by pooling before it" if layer.kind == "Linear" else ""
        if not stage.recipe.is_from_transformers:
            found.insert(0, Fix(f"one layer has most of the weights, so make it smaller{hint}: {wording.layer(layer)}"))
    for other in others:
        unsaid = [fix for fix in _for_stage(short, other)[:1] if fix.code not in {each.code for each in found}]
        found += [dataclasses.replace(fix, text=f"and for {_name_of(other)}, {fix.text}") for fix in unsaid]
    if card := _larger_card(short):
        count = len(short.process.visible_gpus)
        uses_several = len(short.process.needs) > 1 or short.fact.cuda_index or stage.recipe.ranks > 1
        spec = f"{count}x{card.key}" if uses_several and count > 1 else card.key
        found.append(Fix(f"or use a larger card: the smallest common one with room is {card.name} (`--gpu {spec}`)"))
    return found


def _for_stage(short: Shortfall, stage: Stage) -> list[Fix]:
    by_part = savings.fixes(stage, short.gpu.card)
    if not stage.scales_with_input:
        if not by_part:
            return [Fix(f"{_NO_SMALLER_BATCH}, since the model takes the room: choose a smaller one")]
        return [dataclasses.replace(by_part[0], text=f"{_NO_SMALLER_BATCH}, since {by_part[0].text}"), *by_part[1:]]
    batch, share = short.fact.batch, min(stage.input_share, USABLE_SHARE)
    if short.inventory or not short.is_need_known:
        what = "the batch or the sequences" if batch and batch.is_sequence else "the batch"
        text = f"make {what} smaller. The run stopped here, so it cannot say by how much, but this does, with no GPU"
        return [Fix(text, "cudamedic fit SCRIPT"), *(by_part if batch else ())]
    if stage.largest_part == "kv_cache" and not stage.trains:
        return [*_smaller_cache(stage, share), *by_part]
    if batch is None and stage.recipe.trainer is None:
        return [Fix(f"keep at most {share:.0%} of these tensors on the GPU at a time: leave the data on the CPU")]
    enough, short_of_it = _smaller_batch(stage, batch, share)
    shorter = [_shorter_sequences(stage, share)] if batch is None or batch.is_sequence else []
    if stage.recipe.has_vocabulary:  # whose texts are as long as they must be
        return [*enough, *by_part, *short_of_it, *shorter]
    return [*enough, *shorter, *short_of_it, *by_part]


def _smaller_cache(stage: Stage, share: float) -> list[Fix]:
    why, call = "the cache grows with every token of every sequence", stage.recipe.generation
    if call is None:
        return [Fix(f"{why}: keep about {share:.0%} as many of the one or of the other")]
    found = []
    if sequences := int(call.sequences * share):
        found.append(Fix(f"{why}: generate at most about {sequences:,} at a time, and not {call.sequences:,}"))
    if (tokens := int((call.prompt_tokens + call.new_tokens) * share) - call.prompt_tokens) > 0:
        text = f"{'or' if found else f'{why}:'} stop sooner than after {call.new_tokens:,} new tokens"
        found.append(Fix(text, f"max_new_tokens={tokens}", changes_results=True))
    text = f"{'or' if found else f'{why}:'} keep the cache in the host's RAM, which is slower"
    return [*found, Fix(text, 'cache_implementation="offloaded"')]


def _smaller_batch(stage: Stage, batch: Batch | None, share: float) -> tuple[list[Fix], list[Fix]]:
    """The cut that is enough, or else what is left to say of the batch."""
    trainer = stage.recipe.trainer
    if trainer and (size := trainer.train_batch_size if stage.trains else trainer.eval_batch_size):
        most = max(int(size * share), 1)
        text, code = f"cut evaluation's batch from {size} to {most}", f"per_device_eval_batch_size={most}"
        if stage.trains:
            most = next(each for each in range(most, 0, -1) if size % each == 0)
            steps = trainer.accumulation_steps * size // most
            text = f"cut the batch from {size} to {most}, and accumulate gradients to keep the effective size"
            code = f"per_device_train_batch_size={most}, gradient_accumulation_steps={steps}"
        if size * share >= 1:
            return [Fix(text, code)], []
        return [], [Fix(f"{text}; that alone may not be enough", code)] if size > 1 else []
    accumulate = "; accumulate gradients over several batches to keep the effective size" if stage.trains else ""
    rows = batch.loader_size if batch else None
    if batch and rows is None and (stage.recipe.is_from_transformers or not batch.is_sequence):
        rows = batch.shape[0]
    if batch is None or rows is None:
        return [], [Fix(f"or cut the batch to about {share:.0%} of its size{accumulate}")]
    if smaller := int(rows * share):
        setting = f"batch_size={smaller}" if batch.loader_size else None
        return [Fix(f"cut the batch from {rows} to about {smaller} or less{accumulate}", setting)], []
    return [], [] if batch.is_sequence else [Fix("even one sample is too large: crop or downscale it")]


def _shorter_sequences(stage: Stage, share: float) -> Fix:
    trainer = stage.recipe.trainer
    code = f"{trainer.length_name}={max(int(trainer.length * share), 1)}" if trainer and trainer.length else None
    text = f"shorten the sequences that one step runs through to about {share:.0%} of their length, or less"
    return Fix(f"{text}; the model then sees less context, which changes its results", code)


def _larger_card(short: Shortfall) -> Card | None:
    """One on which the job would not be tight, and that has all that its own has, up to bfloat16."""
    if short.need is None or not short.is_need_known:
        return None
    own, need = short.gpu.card, short.need

    def has_room(card: Card) -> bool:
        there = dataclasses.replace(need, context_bytes=card.context_bytes)
        low_bytes = short.needed_bytes - own.context_bytes + card.context_bytes
        return max(low_bytes + there.uncounted_high_bytes, low_bytes / USABLE_SHARE) <= card.capacity_bytes

    oldest = (8, 0) if need.recipe.uses_bfloat16 else min(own.capability, (8, 0))
    suitable = [card for card in COMMON_CARDS if card.capability >= oldest and card.capacity_bytes > own.capacity_bytes]
    return min(filter(has_room, suitable), key=lambda card: card.capacity_bytes, default=None)
