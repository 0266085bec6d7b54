from ...._core.facts import Process
from ...._core.facts.run import Run
from ...._core.findings import Finding
from ...._core.hardware.cards import Card
from ...._core.hardware.releases import has_kernels
from ..shared.reinstall import wheel_fix
from . import CAUSE


def first_unsupported(run: Run) -> tuple[Process, Card] | None:
    cards = ((process, run.machine.gpus[use.gpu].card) for process in run.processes for use in process.gpus)
    lacking = ((process, card) for process, card in cards if not has_kernels(process.architectures, card.capability))
    return next(lacking, None)


def install_command(card: Card) -> str:
    fix = wheel_fix([card.capability])
    return fix.code or fix.text


def rule(run: Run) -> Finding | None:
    found = first_unsupported(run) if run.is_this_machine else None
    if found is None:
        return None
    process, card = found
    headline = f"torch {process.torch_version} has no kernels for this machine's {card.name}"
    evidence = (
        "the card has compute capability {}.{}".format(*card.capability),
        f"the wheel was built for {', '.join(process.architectures)}",
        "the rest was rehearsed as a wheel that suits the card would run it",
    )
    fix = wheel_fix([card.capability], keep_torch=process.torch_version)
    return Finding(CAUSE.id, headline, process.gpus[0].first_use, None, evidence, (fix,))
