from ...._core.hardware.releases import decode_cuda, dotted, driver_floor, driver_runs, parse_version
from ..shared.log_claim import CHECK_MACHINE, LIKELY, PROVEN, STRONG, Claim, Fix, Log, Message
from ..shared.log_install import driver_cuda, says_no_cuda, suitable_wheel


def rule(message: Message, log: Log) -> Claim | None:
    driver, runtime = driver_cuda(log), parse_version(log.setup.torch_cuda)
    evidence, weight = [], PROVEN
    if found := message.find(r"driver on your system is too old \(found version (\d{4,5})"):
        driver = decode_cuda(int(found[1]))
        evidence = [f"`{found[1]}` is not the driver's number: it means CUDA {dotted(driver)}"]
    elif message.says(
        "the provided PTX was compiled with an unsupported toolchain",
        "API call is not supported in the installed CUDA driver",
    ):
        weight = STRONG
    elif not message.says(
        "driver on your system is too old",
        "driver version is insufficient",
        "please update your driver to a newer version",
    ):
        is_below_floor = driver and runtime and not driver_runs(driver, runtime)
        is_forward = message.says("forward compatibility was attempted")
        if not is_forward and not (is_below_floor and says_no_cuda(message)):
            return None
        weight = STRONG if is_below_floor else 50
        if is_forward:
            evidence = ["in a container, error 804 means that the image's CUDA is newer than the host's driver"]
    floor = driver_floor(runtime, windows=log.setup.is_windows) if runtime else None
    if log.setup.driver:
        evidence.append(f"the driver is {log.setup.driver}")
    if message.is_warning:
        evidence.append("torch only warns, and the job may then run on the CPU")
    supports = f"supports CUDA {dotted(driver)}, which is" if driver else "is"
    update = Fix(f"update the NVIDIA driver{f' to {floor} or later' if floor else ''}", needs_root=True)
    return Claim(
        f"the driver {supports} too old for this torch{f' (CUDA {dotted(runtime)})' if runtime else ''}",
        [suitable_wheel(log, driver=driver), update] if driver else [update, CHECK_MACHINE],
        evidence,
        weight,
        ["installing a newer CUDA Toolkit: torch brings its own runtime, and needs only the driver"],
        follows={"driver-library-mismatch"} if weight < LIKELY else (),
        test=CHECK_MACHINE,
    )
