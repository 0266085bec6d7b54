from ..shared.log_claim import CHECK_MACHINE, PROVEN, STRONG, Claim, Fix, Log, Message


def rule(message: Message, log: Log) -> Claim | None:
    is_sure = message.says("Found no NVIDIA driver on your system", "couldn't communicate with the NVIDIA driver")
    is_library_absent = message.standing == "raised" and message.says(
        "libcuda.so.1: cannot open shared object", "libnvidia-ml.so.1: cannot open shared object"
    )
    is_hinted = message.says(
        "could not select device driver", "The NVIDIA Driver was not detected", "CUDA driver is a stub library"
    )
    if not (is_sure or is_library_absent or is_hinted):
        return None
    return Claim(
        "this process finds no NVIDIA driver",
        [
            Fix(
                "in Docker, pass the GPUs in when you run the container; none is there during `docker build`",
                "docker run --gpus all ...",
            ),
            Fix("in Colab or on a cluster, ask for a GPU runtime or a GPU node"),
            Fix(
                "on your own machine, install the NVIDIA driver and reboot; under WSL, install it in Windows",
                needs_root=True,
            ),
        ],
        weight=PROVEN if is_sure else STRONG,
        wrong_advice=["installing a driver inside the image: a container uses its host's"],
        test=CHECK_MACHINE,
    )
