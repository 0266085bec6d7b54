from ..cause import Cause

CAUSE = Cause(
    "eval-accumulation",
    "An evaluation loop piles its outputs up on the GPU.",
    what_happens="Evaluation starts well and runs out of memory part of the way through, often in `torch.cat`, or "
    "in `nested_concat` under Hugging Face's Trainer.",
    why="Each batch's outputs are kept on the GPU until the end. A language model's logits have one number for each "
    "token and each word of the vocabulary, so they soon outgrow the model.",
    how_to_confirm="`torch.cuda.memory_allocated()` rises by the same amount with each evaluation batch, even under "
    "`no_grad`.",
    how_to_fix="Reduce each output at once, with `argmax` or a running metric, and move what you keep to the CPU. "
    "For the Trainer, pass `preprocess_logits_for_metrics`; `eval_accumulation_steps` alone may not be enough. A "
    "smaller batch keeps just as much.",
    sources=(
        "https://github.com/huggingface/transformers/issues/8476",
        "https://github.com/huggingface/transformers/issues/17089",
    ),
)
