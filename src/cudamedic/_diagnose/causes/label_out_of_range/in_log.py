from ..shared.log_claim import PROVEN, STRONG, Claim, Fix, Log, Message
from ..shared.log_symptoms import ASSERTION_ADVICE, asserted, shown_source, suspect, symptom

_FIXES = (
    Fix(
        "compare the labels with the number of outputs: they must run from 0 to one less",
        "print(labels.min(), labels.max(), outputs.shape[1])",
    ),
    Fix(
        "shift labels that count from 1, give the last layer one output for each class, "
        "and pass a 'no label' marker such as 255 as `ignore_index`"
    ),
)
_SYMPTOMS = {"assert": 40, "cudnn-run": 30, "cudnn-start": 25, "cublas-start": 25, "cublas-run": 12}
_CLASS_LOSS = r"cross_?entropy|nll_?loss|xent|criterion|loss_f\w*\(|one_hot"


def rule(message: Message, log: Log) -> Claim | None:
    target = message.find(r"Target (-?\d+) is out of bounds")
    is_one_hot = message.says("idx_dim >= 0 && idx_dim < index_size") and shown_source(log, r"one_?hot")
    if (
        target
        or is_one_hot
        or message.says(
            "t >= 0 && t < n_classes",
            "cur_target >= 0 && cur_target < n_classes",
            "cur_target >= 0 && cur_target < input",
            *("Class values must be smaller than num_classes", "Class values must be non-negative"),
        )
    ):
        label = f"label {target[1]}" if target else "a label"
        headline = f"the loss was given {label}, which is negative or past the number of outputs"
        weight = STRONG if is_one_hot else PROVEN
        return Claim(headline, _FIXES, asserted(message), weight, ASSERTION_ADVICE if message.assertion else ())
    if symptom(message) not in _SYMPTOMS:
        return None
    line = shown_source(log, _CLASS_LOSS)
    clue = line and f"it comes just after a classification loss: `{line}`"
    headline = "a label may be negative or past the number of outputs"
    return suspect(message, log, _SYMPTOMS, headline, _FIXES, clue, 25)
