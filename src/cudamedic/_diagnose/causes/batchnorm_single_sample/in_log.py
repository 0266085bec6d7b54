from ..shared.log_claim import Claim, Fix, Log, Message


def rule(message: Message, log: Log) -> Claim | None:
    if not message.says("Expected more than 1 value per channel when training"):
        return None
    return Claim(
        "BatchNorm, in training mode, was given a batch of one",
        [
            Fix(
                "if it is the last, left-over batch, drop that", "DataLoader(..., drop_last=True)", changes_results=True
            ),
            Fix("if you are predicting, switch the model over first", "model.eval()"),
            Fix("if each GPU's batch is always 1, use a larger one, or GroupNorm", changes_results=True),
        ],
    )
