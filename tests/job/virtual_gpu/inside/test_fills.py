"""A large fill is put off until its memory is used. No way of using it may tell."""

import io

import pytest
import torch

ELEMENTS = 1 << 24  # 64 MiB of float32, the least that is put off


def held_mib():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) >> 10 for line in status if line.startswith("RssAnon"))


def sevens(elements=ELEMENTS):
    return torch.full((elements,), 7.0, device="cuda")


@pytest.fixture(autouse=True)
def _fresh_memory():
    torch.cuda.empty_cache()


def made_at_once(fill):
    """Nothing is put off during a backward pass."""
    made, trigger = [], torch.ones(1, requires_grad=True)
    trigger.register_hook(lambda _: made.append(fill()))
    trigger.backward()
    return made[0]


@pytest.mark.parametrize(
    "fill",
    [
        lambda: torch.rand(4096, 4096, device="cuda"),
        lambda: torch.randn(3, ELEMENTS // 3 + 1, device="cuda"),
        lambda: torch.randint(5, 90, (ELEMENTS // 2,), device="cuda"),
    ],
)
def test_random_values_and_the_generator_are_those_of_a_fill_made_at_once(fill):
    torch.manual_seed(1)
    before = held_mib()
    late, after_late = fill(), torch.rand(4, device="cuda")
    assert held_mib() - before < 32
    torch.manual_seed(1)
    early, after_early = made_at_once(fill), torch.rand(4, device="cuda")
    assert held_mib() - before > 32
    assert torch.equal(late, early)
    assert torch.equal(after_late, after_early)


def test_a_constant_is_written_only_where_it_is_used():
    before, values = held_mib(), sevens(64 * ELEMENTS)
    values[-1] = 1
    assert values[-3:].tolist() == [7, 7, 1]
    assert values[ELEMENTS * 5].item() == 7
    assert held_mib() - before < 200


def test_a_later_write_wins():
    values = sevens(2 * ELEMENTS + 8)
    values[4 : ELEMENTS + 6].fill_(2)
    assert values[[3, 4, ELEMENTS + 5, ELEMENTS + 6, -1]].tolist() == [7, 2, 2, 7, 7]
    assert torch.rand(ELEMENTS, device="cuda").fill_(3).unique().tolist() == [3]
    assert sevens().copy_(torch.tensor(4.0)).unique().tolist() == [4]
    values = sevens()
    assert torch.neg(values.view(-1), out=values).unique().tolist() == [-7]


@pytest.mark.parametrize("returns_memory", [False, True])
def test_the_fill_of_a_dead_tensor_is_never_made(returns_memory):
    before = held_mib()
    sevens(4 * ELEMENTS)
    if returns_memory:
        torch.cuda.empty_cache()
    assert torch.arange(1 << 20, device="cuda")[-1].item() == (1 << 20) - 1
    assert held_mib() - before < 48


def test_a_storage_that_was_resized_keeps_its_values():
    assert sevens().resize_(ELEMENTS + 1000)[:ELEMENTS].unique().tolist() == [7]
    values = sevens()
    values.untyped_storage().resize_(values.nbytes + 4096)
    assert values.unique().tolist() == [7]


def test_another_storage_over_the_same_bytes_sees_the_fill():
    assert torch.from_dlpack(sevens())[-1].item() == 7
    values = sevens()
    torch.from_dlpack(values).fill_(5)
    assert values[-1].item() == 5


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_fill_is_saved(is_zip):
    file = io.BytesIO()
    torch.save(sevens(), file, _use_new_zipfile_serialization=is_zip)
    file.seek(0)
    assert torch.load(file, map_location="cpu").unique().tolist() == [7]


def test_a_graph_reads_and_makes_fills():
    values, graph = sevens(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = values[:2] + torch.ones(ELEMENTS, device="cuda")[:2]
    graph.replay()
    assert result.tolist() == [8, 8]
