from ..shared.log_claim import CHECK_MACHINE, LIKELY, PROVEN, Claim, Fix, Log, Message

_REBOOT = Fix("reboot the machine, which loads the kernel module of the driver that is now installed", needs_root=True)


def rule(message: Message, log: Log) -> Claim | None:
    is_sure = message.says(
        "Driver/library version mismatch",
        "unsupported display driver / cuda driver combination",
        "NVRM: API mismatch",
        "RM has detected an NVML/RM version mismatch",
    )
    if not is_sure and not message.says("forward compatibility was attempted on non supported HW"):
        return None
    container = Fix(
        "in a container, take `/usr/local/cuda/compat` off `LD_LIBRARY_PATH`, so that the host's driver is used"
    )
    return Claim(
        "the driver's library and its kernel module are of different versions",
        [_REBOOT, container],
        ["this follows a driver upgrade, often an automatic one, until the next reboot"],
        PROVEN if is_sure else LIKELY + 5,
        ["reinstalling torch or the CUDA Toolkit: neither holds the driver"],
        test=CHECK_MACHINE,
    )
