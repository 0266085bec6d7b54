import re

from ..shared.log_claim import Claim, Fix, Log, Message


def rule(message: Message, log: Log) -> Claim | None:
    if not message.says(
        "Expected to have finished reduction in the prior iteration", "has parameters that were not used in producing"
    ):
        return None
    named = re.search(r"which did not receive grad for rank \d+: (.{1,150})", message.text)
    return Claim(
        "some parameters get no gradient, and DistributedDataParallel waits for them",
        [
            Fix(
                "name them, then delete those layers or freeze them with `requires_grad_(False)`",
                "TORCH_DISTRIBUTED_DEBUG=DETAIL torchrun ...",
            ),
            Fix(
                "if they are used in some steps only, let DDP look for them, at some cost in speed",
                "DistributedDataParallel(model, find_unused_parameters=True)",
            ),
        ],
        [f"by name, or by position in `model.parameters()`: {named[1]}"] if named else [],
    )
