from ..cause import Cause

CAUSE = Cause(
    "port-in-use",
    "The rendezvous port is taken.",
    what_happens="A distributed job stops at once with `Address already in use` or `EADDRINUSE`.",
    why="Rank 0 listens on one port, 29500 by default. Another job has it, or an earlier run is still alive, or the "
    "launcher was started several times on one node, as when `srun` runs one `torchrun` for each GPU.",
    how_to_confirm="`ss -ltnp | grep 29500` shows who listens.",
    how_to_fix="Choose another port with `--master-port`, or let `torchrun --standalone` find one. Start one "
    "launcher for each node. If the error still names the old port, the script sets `MASTER_PORT` itself.",
    sources=("https://github.com/deepspeedai/DeepSpeed/issues/3916",),
)
