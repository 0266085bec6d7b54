"""Hugging Face's Trainer: fp16, bf16, LoRA, `from_pretrained` and `generate`."""

import sys

import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    BertConfig,
    LlamaConfig,
    Trainer,
    TrainingArguments,
)

fault = sys.argv[1]
torch.manual_seed(0)
sizes = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)


def arguments(**settings):
    return TrainingArguments("out", num_train_epochs=1, per_device_train_batch_size=8, disable_tqdm=True, **settings)


if fault in ("none", "label"):
    reviews = [{"input_ids": torch.randint(100, (12,)), "labels": row % 3} for row in range(24)]
    config = BertConfig(vocab_size=100, num_labels=2 if fault == "label" else 3, **sizes)
    classifier = AutoModelForSequenceClassification.from_config(config)
    trainer = Trainer(
        classifier, arguments(fp16=True, eval_strategy="epoch"), train_dataset=reviews, eval_dataset=reviews
    )
    trainer.train()

vocabulary, length, count = (32_000, 256, 800) if fault == "logits" else (100, 16, 24)
AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=vocabulary, **sizes)).save_pretrained("base")
texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(vocabulary, (count, length))]

if fault == "half":
    model = AutoModelForCausalLM.from_pretrained("base", dtype=torch.float16)
    Trainer(model, arguments(fp16=True), train_dataset=texts).train()
elif fault == "logits":
    model = AutoModelForCausalLM.from_pretrained("base")
    Trainer(model, arguments(), eval_dataset=texts, compute_metrics=lambda prediction: {}).evaluate()
else:
    base = AutoModelForCausalLM.from_pretrained("base", dtype=torch.bfloat16, device_map="auto")
    tuned = get_peft_model(base, LoraConfig(r=4, task_type="CAUSAL_LM"))
    Trainer(tuned, arguments(bf16=True, gradient_checkpointing=True), train_dataset=texts).train()
    tokens = tuned.eval().generate(
        input_ids=texts[0]["input_ids"][None].cuda(), min_new_tokens=9, max_new_tokens=9, do_sample=True
    )
    print("done", tokens.shape[1], tokens.device)
