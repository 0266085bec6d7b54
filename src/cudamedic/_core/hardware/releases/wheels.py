"""torch's official wheels, and the choice of one that suits a machine.

Sources: the builds are from `previous-versions.md` in pytorch/pytorch.github.io and the release branches of
pytorch/test-infra. The defaults, companions and architectures are from the wheels and their metadata, and from the
`manywheel` scripts of pytorch/builder; 2.7's cu128 is from nikopueringer/CorridorKey#141, and 2.11's from
pytorch/pytorch#175253. Which Pythons each release supports is not modelled.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .architectures import INTEGRATED, has_kernels
from .drivers import driver_runs
from .versions import Version, dotted, parse_version


class _Release(NamedTuple):
    torch: str  # the last of its series
    builds: str
    default_build: int  # what PyPI serves on Linux x86-64
    torchvision: str
    torchaudio: str


_RELEASES = (
    _Release("1.7.1", "102 110", 102, "0.8.2", "0.7.2"),
    _Release("1.8.1", "102 111", 102, "0.9.1", "0.8.1"),
    _Release("1.9.1", "102 111", 102, "0.10.1", "0.9.1"),
    _Release("1.10.2", "102 111 113", 102, "0.11.3", "0.10.2"),
    _Release("1.11.0", "102 113", 102, "0.12.0", "0.11.0"),
    _Release("1.12.1", "102 113 116", 102, "0.13.1", "0.12.1"),
    _Release("1.13.1", "116 117", 117, "0.14.1", "0.13.1"),
    _Release("2.0.1", "117 118", 117, "0.15.2", "2.0.2"),
    _Release("2.1.2", "118 121", 121, "0.16.2", "2.1.2"),
    _Release("2.2.2", "118 121", 121, "0.17.2", "2.2.2"),
    _Release("2.3.1", "118 121", 121, "0.18.1", "2.3.1"),
    _Release("2.4.1", "118 121 124", 121, "0.19.1", "2.4.1"),
    _Release("2.5.1", "118 121 124", 124, "0.20.1", "2.5.1"),
    _Release("2.6.0", "118 124 126", 124, "0.21.0", "2.6.0"),
    _Release("2.7.1", "118 126 128", 126, "0.22.1", "2.7.1"),
    _Release("2.8.0", "126 128 129", 128, "0.23.0", "2.8.0"),
    _Release("2.9.1", "126 128 130", 128, "0.24.1", "2.9.1"),
    _Release("2.10.0", "126 128 130", 128, "0.25.0", "2.10.0"),
    _Release("2.11.0", "126 128 130", 130, "0.26.0", "2.11.*"),
    _Release("2.12.1", "126 130 132", 130, "0.27.1", "2.11.*"),
    _Release("2.13.0", "126 130 132", 130, "0.28.0", "2.11.*"),
    _Release("2.14.1", "126 130 132", 130, "0.29.1", "2.11.*"),
)
_BY_SERIES: dict[Version, _Release] = {tuple(map(int, row.torch.split(".")[:2])): row for row in _RELEASES}

# Linux x86-64. The builds, the first and the last torch, and the sm_ numbers.
_ARCHITECTURES = (
    ("102", (1, 7), (1, 7), "37 50 60 70 75"),
    ("102", (1, 8), (1, 12), "37 50 60 70"),
    ("110", (1, 7), (1, 7), "37 50 60 70 75 80"),
    ("111 113 116 117", (1, 8), (2, 0), "37 50 60 70 75 80 86"),
    ("118", (2, 0), (2, 7), "37 50 60 70 75 80 86 90"),
    ("121 124 126", (2, 1), (2, 14), "50 60 70 75 80 86 90"),
    ("128", (2, 7), (2, 7), "75 80 86 90 100 120"),
    ("128 129", (2, 8), (2, 10), "70 75 80 86 90 100 120"),
    ("128 130 132", (2, 9), (2, 14), "75 80 86 90 100 120"),
)
_ARM_ARCHITECTURES = (
    ("126", (2, 14), (2, 14), "80 90"),
    ("130 132", (2, 14), (2, 14), "80 90 100 110 120"),
)


class Wheel(NamedTuple):
    torch: str
    cuda: Version
    architectures: tuple[str, ...]
    torchvision: str
    torchaudio: str

    @property
    def build(self) -> str:
        """`cu126`"""
        return "cu{}{}".format(*self.cuda)

    @property
    def cards(self) -> str:
        """`compute capability 5.0 to 9.x`"""
        first, last = (_split(int(self.architectures[end][3:])) for end in (0, -1))
        return f"compute capability {dotted(first)} to {last[0]}.x"

    def install_command(self, pip: str = "pip", companions: Sequence[str] = ("torchvision",)) -> str:
        """`companions` may hold torchvision and torchaudio, which must be replaced together with torch."""
        # Quoted, since a shell would expand the star.
        pins = [f"{name}=={getattr(self, name)}" for name in ("torch", *companions)]
        packages = " ".join(f'"{pin}"' if "*" in pin else pin for pin in pins)
        return f"{pip} install --force-reinstall {packages} --index-url https://download.pytorch.org/whl/{self.build}"


def is_known(torch: str) -> bool:
    """Whether the tables hold this release's series."""
    return _release(torch) is not None


def cuda_of_wheel(torch: str, *, is_from_linux_pypi: bool = False) -> Version | None:
    """`2.1.0+cu118` gives (11, 8). A version with no tag tells only if it is known to be PyPI's for Linux x86-64."""
    if tag := re.search(r"\+cu([0-9]{2,3})(?![0-9])", torch):
        return _split(int(tag[1]))
    release = _release(torch)
    return _split(release.default_build) if release and is_from_linux_pypi and "+" not in torch else None


def architectures_of(torch: str, cuda: Version, *, arm: bool = False) -> tuple[str, ...]:
    """What the official Linux wheel was built for, or nothing if that is unknown."""
    series, build = (parse_version(torch) or ())[:2], "".join(map(str, cuda[:2]))
    for builds, first, last, numbers in _ARM_ARCHITECTURES if arm else _ARCHITECTURES:
        if build in builds.split() and first <= series <= last:
            return tuple(f"sm_{number}" for number in numbers.split())
    return ()


def companion_series(name: str, torch: str) -> Version | None:
    """The series of torchvision or torchaudio that was released with this torch: (0, 20) for torchvision and 2.5.0."""
    release = _release(torch)
    version = parse_version(getattr(release, name)) if release else None
    return version[:2] if version else None


def choose_wheel(
    capabilities: Sequence[Version] = (),
    driver_cuda: Version | None = None,
    *,
    keep_torch: str | None = None,
    cuda: Version | None = None,
    arm: bool = False,
) -> Wheel | None:
    """The best official wheel for all these cards and this driver, or None if none suits them.

    It stays in the series of `keep_torch` if that has a build that suits, and otherwise takes the newest that has.
    `cuda` admits only builds that start so: (12,) or (12, 4). Where the cards or the driver are unknown, the oldest
    CUDA wins, since it serves the older cards and drivers; `Wheel.cards` says which cards it leaves out.
    """
    kept = _release(keep_torch or "")
    for release in [*([kept] if kept else []), *reversed(_RELEASES)]:
        wheels = [
            wheel
            for wheel in _wheels(release, arm)
            if all(_serves(wheel, capability) for capability in capabilities)
            and (driver_cuda is None or driver_runs(driver_cuda, wheel.cuda))
            and (cuda is None or wheel.cuda[: len(cuda)] == cuda)
        ]
        # A runtime that is newer than the driver starts, but cannot compile kernels as it goes.
        whole = [wheel for wheel in wheels if capabilities and driver_cuda and wheel.cuda <= driver_cuda]
        if wheels:
            return whole[-1] if whole else wheels[0]
    return None


def _serves(wheel: Wheel, capability: Version) -> bool:
    if capability in INTEGRATED:
        return "sm_{}{}".format(*capability) in wheel.architectures
    return has_kernels(wheel.architectures, capability)


def _wheels(release: _Release, arm: bool) -> list[Wheel]:
    builds = [_split(int(build)) for build in release.builds.split()]
    return [
        Wheel(release.torch, cuda, architectures, release.torchvision, release.torchaudio)
        for cuda in builds
        if (architectures := architectures_of(release.torch, cuda, arm=arm))
    ]


def _release(torch: str) -> _Release | None:
    return _BY_SERIES.get((parse_version(torch) or ())[:2])


def _split(number: int) -> Version:
    """126 is 12.6, as a build's tag and as an architecture."""
    return divmod(number, 10)
