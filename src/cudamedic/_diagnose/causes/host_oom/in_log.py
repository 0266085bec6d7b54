import re

from ..shared.log_claim import ANY_FAILURE, PROVEN, Claim, Fix, Log, Message

_SURE = (
    *("DefaultCPUAllocator: can't allocate memory", "DefaultCPUAllocator: not enough memory", "you tried to allocate"),
    *("oom-kill event", "oom_kill event", "Out of memory: Killed process", "Out of memory: Kill process", "OOMKilled"),
    *("WinError 1455", "error code: <1455>", "os error 1455", "paging file is too small", "Exceeded job memory limit"),
    *("due to the node running low on memory", "crashed after using all available RAM"),
)
_KILLED = (
    "killed by signal: Killed",
    "Signal 9 (SIGKILL)",
    "signal SIGKILL",
    "Signals.SIGKILL",
    "exits with return code = -9",
)


def rule(message: Message, log: Log) -> Claim | None:
    is_in_mapping = message.is_within("torch/", "multiprocessing/") or message.says("unable to mmap")
    is_sure = (
        message.says(*_SURE)
        or message.find(r"task \d+: Out Of Memory")
        or (message.says("Cannot allocate memory") and is_in_mapping)
        or (message.kind in ("MemoryError", "_ArrayMemoryError") and message.is_within("torch/"))
    )
    has_code_of_kill = message.find(r"exit ?code ?: -9\b|: line \d+: +\d+ Killed\b")
    is_killed = message.says(*_KILLED) or has_code_of_kill or re.search(r"(?m)(^|\])Killed$", message.text)
    is_pinning = message.shortage and (message.says("CachingHostAllocator") or message.passes_through("pin_memory"))
    if not (is_sure or is_killed or is_pinning):
        return None
    fixes = [
        Fix(
            "use fewer loader workers, since each can come to hold its own copy of the dataset",
            "DataLoader(..., num_workers=0)",
        ),
        Fix("ask for more RAM (Slurm's `--mem`, Docker's `--memory`), or load the data and the model piece by piece"),
    ]
    if message.says("1455", "paging file"):
        text = "enlarge the Windows page file: each worker loads its own copy of torch's libraries"
        fixes.insert(1, Fix(text, needs_root=True))
    if is_pinning:
        fixes.insert(0, Fix("pinned memory is host RAM: do without it", "DataLoader(..., pin_memory=False)"))
    evidence = [
        "SIGKILL leaves no reason: the kernel's out-of-memory killer is the usual sender, "
        "but a scheduler or a person can be"
    ]
    return Claim(
        f"the machine's own RAM, not the GPU's, {'ran out' if is_sure else 'seems to have run out'}",
        fixes,
        evidence if is_killed and not is_sure else [],
        PROVEN if is_sure else 70 if is_pinning or message.says("DataLoader") else 55,
        ["a larger GPU, or `empty_cache()`: this is host memory"],
        # A launcher kills the ranks that outlive a failure.
        follows=() if is_sure or is_pinning or message.says("DataLoader") else ANY_FAILURE,
        test=Fix(
            "look in the kernel's log on that machine",
            "sudo dmesg -T | grep -i 'out of memory'",
            needs_root=True,
        ),
    )
