import click

from .options import JobCommand, choose_machine, machine_options, require_linux


@click.command(cls=JobCommand, options_metavar="[OPTIONS] -- COMMAND [ARGS]...")
@machine_options
def emulate(target: list[str], gpu: str | None, busy: tuple[str, ...]) -> int:
    """Give any command virtual GPUs, such as `cudamedic emulate -- pytest`.

    Values are exact, every step runs, writes are real, and the exit code is the command's own.
    """
    machine, _ = choose_machine(gpu, busy)
    require_linux()
    # These need Linux, which the other commands do not.
    from .._collect.launch import emulation
    from .._collect.launch.target import command_target

    return emulation.emulate(command_target(target[1:] if target[:1] == ["--"] else target), machine)
