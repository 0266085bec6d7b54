from ..shared.log_claim import ANY_FAILURE, Claim, Fix, Log, Message


def rule(message: Message, log: Log) -> Claim | None:
    fixes = [
        Fix(
            "give each rank its own GPU before `init_process_group`, and remove any fixed `cuda:0`",
            'torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))',
        ),
        Fix("start no more processes than there are visible GPUs", "torchrun --nproc_per_node=gpu ..."),
    ]
    if message.says("Duplicate GPU detected"):
        ranks = message.find(r"rank (\d+) and rank (\d+)")
        who = f"ranks {ranks[2]} and {ranks[1]}" if ranks else "two ranks"
        evidence = ["the number after `CUDA device` is a bus address, not an index"]
        return Claim(f"{who} use the same GPU", fixes, evidence)
    if message.says("ncclInvalidUsage") or (message.says("NCCL error") and message.says("invalid usage")):
        test = Fix("have NCCL give its reason", "NCCL_DEBUG=WARN torchrun ...")
        return Claim("two ranks may be using the same GPU", fixes, weight=55, follows=ANY_FAILURE, test=test)
    return None
