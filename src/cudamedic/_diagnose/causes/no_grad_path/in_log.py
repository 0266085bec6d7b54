from ..shared.log_claim import Claim, Fix, Log, Message


def rule(message: Message, log: Log) -> Claim | None:
    if not message.says(
        "does not require grad and does not have a grad_fn",
        "there are no graph nodes that require computing gradients",
        "One of the differentiated Tensors does not require grad",
    ):
        return None
    headline = "the loss is not connected to any weight that trains"
    if warning := log.saying("None of the inputs have requires_grad=True"):
        fix = Fix(
            "make the frozen embeddings' output require grad, or checkpoint with `use_reentrant=False`",
            "model.enable_input_require_grads()",
        )
        evidence = [f"gradient checkpointing warned that its inputs need no gradient ({warning.spot})"]
    else:
        fix = Fix(
            "between the model and the loss, look for `argmax`, `.item()`, `.detach()`, NumPy, "
            "a new `torch.tensor(...)` or `no_grad`; and check that not every weight is frozen"
        )
        evidence = []
    advice = ["`loss.requires_grad = True`: the error goes, and nothing learns"]
    return Claim(headline, [fix], evidence, wrong_advice=advice)
