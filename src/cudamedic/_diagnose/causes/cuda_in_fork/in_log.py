from ..shared.log_claim import PROVEN, STRONG, Claim, Fix, Log, Message, rehearsal


def rule(message: Message, log: Log) -> Claim | None:
    is_sure = message.says("Cannot re-initialize CUDA in forked subprocess")
    is_in_worker = "worker process" in message.setting or message.passes_through(r"^(_worker_loop|_bootstrap|worker) ")
    has_failed = message.says("CUDA error: initialization error", "(3) : initialization error")
    is_in_worker = is_in_worker or (has_failed and log.saying("DataLoader worker (pid") is not None)
    if not is_sure and not has_failed:
        return None
    return Claim(
        "a forked worker process uses CUDA",
        [
            Fix("keep the dataset and `collate_fn` on the CPU, and move each batch to the GPU in the training loop"),
            Fix("if the workers must use the GPU, spawn them", 'torch.multiprocessing.set_start_method("spawn")'),
        ],
        ["a process that is forked after CUDA has started cannot use it"],
        PROVEN if is_sure else STRONG if is_in_worker else 50,
        ["reinstalling the driver: `initialization error` in a worker is not its fault"] if not is_sure else [],
        test=rehearsal(message, log, "rehearse the job"),
    )
