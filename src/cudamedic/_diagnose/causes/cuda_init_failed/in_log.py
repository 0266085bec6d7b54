from ..shared.log_claim import CHECK_MACHINE, ENVIRONMENT, LIKELY, STRONG, Claim, Fix, Log, Message

_RELOAD = Fix(
    "stop your CUDA programs and reload the `nvidia_uvm` module, which a suspend often breaks; or reboot",
    "sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm",
    needs_root=True,
)
_FABRIC = Fix(
    "install the fabric manager at the driver's exact version, and start it",
    "sudo systemctl enable --now nvidia-fabricmanager",
    needs_root=True,
)


def rule(message: Message, log: Log) -> Claim | None:
    if message.says("system not yet initialized"):
        return Claim(
            "CUDA will not start: a service of the driver is not running (error 802)",
            [_FABRIC],
            ["on a machine with NVSwitch, such as 8 x A100 or H100, that service is the fabric manager"],
        )
    is_at_start = message.passes_through(r"_lazy_init|_cuda_init|getDeviceCount") or message.says("THCGeneral")
    is_clear = message.says(
        "CUDA unknown error", "Unexpected error from cudaGetDeviceCount", "CUDA driver initialization failed"
    )
    if message.says("Failed to initialize NVML: Unknown Error"):
        recreate = Fix("restart the container: a `systemctl daemon-reload` on its host takes its GPUs away")
        return Claim("the process has lost its access to the GPUs", [recreate], weight=LIKELY, test=CHECK_MACHINE)
    is_vague = message.says("CUDA error: initialization error", "(3) : initialization error")
    if not (is_clear or is_vague or (is_at_start and message.says(": unknown error"))):
        return None
    is_specific = message.find(r"Error (80[34]|100|101|35|46):")
    return Claim(
        "the driver is there, but CUDA will not start",
        [Fix("restart the machine, and update the Windows driver") if log.setup.is_windows else _RELOAD],
        weight=40 if is_specific else STRONG if is_clear else LIKELY if is_at_start else 45,
        wrong_advice=[
            "editing `PATH`, `CUDA_HOME` or `CUDA_VISIBLE_DEVICES`, as the message hints: the fault is in the driver"
        ],
        follows=ENVIRONMENT | {"cuda-in-fork"},
        test=CHECK_MACHINE,
    )
