from ..shared.log_claim import Claim, Fix, Log, Message


def rule(message: Message, log: Log) -> Claim | None:
    if not message.says("Trying to backward through the graph a second time"):
        return None
    return Claim(
        "`backward()` reaches a graph that an earlier `backward()` has freed",
        [
            Fix(
                "detach whatever is carried from one step to the next, such as a hidden state; "
                "reset a summed loss in each step",
                "hidden = hidden.detach()",
            ),
            Fix("if two losses share one forward pass, add them and call `backward()` once"),
        ],
        wrong_advice=[
            "`retain_graph=True`, as the message suggests: in a loop it keeps every step's graph until memory runs out"
        ],
    )
