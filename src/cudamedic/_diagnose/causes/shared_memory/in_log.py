from ..shared.log_claim import CHECK_MACHINE, PROVEN, Claim, Fix, Log, Message


def rule(message: Message, log: Log) -> Claim | None:
    is_nccl = message.says("Error while creating shared memory segment", "failed to extend /dev/shm/nccl-") or (
        message.says("NCCL WARN") and message.says("posix_fallocate failed", "/dev/shm/nccl")
    )
    is_loader = message.says(
        "Unexpected bus error encountered in worker",
        "killed by signal: Bus error",
        "unable to allocate shared memory(shm)",
        *("unable to write to file </torch_", "unable to resize file </torch_", "Couldn't open shared file mapping"),
    )
    is_sharing = message.passes_through(r"_new_shared|_share_fd_|_share_filename_|SemLock")
    is_loader = is_loader or (message.says("No space left on device") and is_sharing)
    is_signal = message.says("Signal 7 (SIGBUS)", "signal SIGBUS", "exitcode: -7", "Bus error (core dumped)")
    if message.says("error code: <1455>") or not (is_nccl or is_loader or is_signal):
        return None
    text = "give the container more; in Kubernetes, mount an `emptyDir` with `medium: Memory` there"
    without = "NCCL_SHM_DISABLE=1" if is_nccl else "DataLoader(..., num_workers=0)"
    return Claim(
        "`/dev/shm`, through which processes pass tensors, is full",
        [Fix(text, "docker run --shm-size=8g ..."), Fix("or do without it, at some cost in speed", without)],
        ["Docker gives a container only 64 MiB of it; `df -h /dev/shm` shows the size"],
        PROVEN if is_nccl or is_loader else 55,
        ["freeing disk space or GPU memory: `/dev/shm` is neither"],
        test=CHECK_MACHINE,
    )
