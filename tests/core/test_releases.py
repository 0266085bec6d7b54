"""The tables of releases, and the choice of a wheel."""

import itertools

import pytest

from cudamedic._core.hardware import releases
from cudamedic._core.hardware.cards import CARDS


@pytest.mark.parametrize(
    ("capabilities", "driver_cuda", "keep_torch", "expected"),
    [
        ([(7, 0)], (13, 0), "2.14.1+cu130", ("2.14.1", "cu126")),
        ([(7, 0)], None, "2.16.0", ("2.14.1", "cu126")),
        ([], (13, 0), None, ("2.14.1", "cu126")),
        ([(8, 9)], (12, 2), None, ("2.14.1", "cu126")),
        ([(8, 6)], (11, 4), "2.14.1", ("2.7.1", "cu118")),
        ([(12, 0)], (12, 8), "2.5.1+cu121", ("2.11.0", "cu128")),
        ([(9, 0)], (13, 0), "2.5.0+cpu", ("2.5.1", "cu124")),
        ([(3, 7)], (11, 4), None, ("2.7.1", "cu118")),
        ([(7, 0), (12, 0)], (13, 0), None, ("2.10.0", "cu128")),
        ([(12, 0)], (11, 8), None, None),
        ([(3, 5)], None, None, None),
        ([(8, 7)], None, None, None),
        ([(15, 0)], None, None, None),
    ],
)
def test_the_wheel_for_a_machine(capabilities, driver_cuda, keep_torch, expected):
    wheel = releases.choose_wheel(capabilities, driver_cuda, keep_torch=keep_torch)
    assert (wheel and (wheel.torch, wheel.build)) == expected


def test_every_card_gets_a_wheel_that_starts_and_has_its_kernels():
    for card, driver, torch in itertools.product(CARDS, [(12, 8), (13, 5), None], ["1.7.1", "2.9.0", "2.14.1", "9.0"]):
        wheel = releases.choose_wheel([card.capability], driver, keep_torch=torch)
        assert f"sm_{card.capability[0]}0" in wheel.architectures or card.capability == (7, 5)
        assert wheel.cuda[0] <= (driver or (13,))[0]
        assert card.capability >= (7, 5) or wheel.cuda < (13,)


@pytest.mark.parametrize(
    ("target", "served", "refused"),
    [
        ("sm_86", (8, 9), (8, 0)),
        ("sm_70", (7, 5), (8, 0)),
        ("sm_100", (10, 3), (12, 0)),
        ("sm_100a", (10, 0), (10, 3)),
        ("compute_90", (12, 0), (8, 9)),
        ("compute_90a", (9, 0), (12, 0)),
    ],
)
def test_kernels(target, served, refused):
    assert [releases.has_kernels([target], capability) for capability in (served, refused)] == [True, False]


def test_drivers():
    assert [releases.cuda_of_driver(text) for text in ("470.82.01", "566.36", "N/A")] == [(11, 4), (12, 6), None]
    assert [releases.driver_floor(cuda) for cuda in ((10, 2), (12, 8))] == ["440.33", "525.60.13"]
    pairs = [((12, 2), (12, 8)), ((13, 0), (9, 2)), ((12, 9), (13, 0)), ((10, 1), (10, 2))]
    assert list(itertools.starmap(releases.driver_runs, pairs)) == [True, True, False, False]


def test_what_is_newer_than_the_tables_is_unknown():
    answers = [
        releases.cuda_of_driver("700.10"),
        releases.driver_floor((14, 0)),
        releases.newest_gcc((14, 0)),
        releases.companion_series("torchvision", "3.0.0"),
    ]
    assert answers == [None] * len(answers)
    assert releases.has_kernels(releases.architectures_of("3.0.0", (14, 0)), (7, 0))
