from ..shared.log_claim import Claim, Fix, Log, Message


def rule(message: Message, log: Log) -> Claim | None:
    is_torchs = (
        message.says("server socket has failed to", "DistNetworkError", "TCPStore")
        or message.is_within("torch/distributed/")
        or message.passes_through("init_process_group|TCPStore")
        or (message.kind in ("RuntimeError", "DistNetworkError") and message.text.startswith("Address already in use"))
    )
    # With c10d rendezvous every agent tries to bind, and those that lose only warn.
    is_harmless = message.standing != "raised" and message.level in ("warning", "info")
    if not is_torchs or is_harmless or not message.says("Address already in use", "EADDRINUSE", "errno: 10048"):
        return None
    port = message.find(r"(?:port: |\]:|0\.0\.0\.0:)(\d{2,5})")
    return Claim(
        f"the port that the ranks meet on{f', {port[1]},' if port else ''} is taken",
        [
            Fix("let torchrun choose a free port, or name another with `--master_port`", "torchrun --standalone ..."),
            Fix(
                "if it fails again, look for a port that the code sets itself, "
                "and start one launcher for each node (`--ntasks-per-node=1`)"
            ),
        ],
        ["another job holds it, or an earlier run of yours that has not ended"],
    )
