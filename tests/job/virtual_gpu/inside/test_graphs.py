"""A replayed CUDA graph computes what its operators would have."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn


def network():
    return nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.ReLU(), nn.Flatten(), nn.Linear(24, 3)).cuda()


def test_a_capture_computes_nothing_and_each_replay_does():
    total, step = torch.zeros(3, device="cuda"), torch.ones(3, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        assert torch.cuda.is_current_stream_capturing()
        doubled = total.add_(step) * 2
    assert total.tolist() == [0, 0, 0]
    graph.replay()
    step.fill_(10)
    graph.replay()
    assert (total.tolist(), doubled.tolist()) == ([11] * 3, [22] * 3)


@pytest.mark.parametrize("options", [{"foreach": True}, {"foreach": False}, {"fused": True}])
def test_a_whole_training_step(options):
    def train(model, *, is_graphed):
        optimizer = torch.optim.Adam(model.parameters(), 0.01, eps=1e-3, capturable=True, **options)
        x, y = batches[0][0].clone(), batches[0][1].clone()

        def step():
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            return loss.detach()

        step()
        if is_graphed:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                loss = step()
        losses = []
        for features, labels in batches:
            x.copy_(features), y.copy_(labels)
            losses.append((graph.replay() or loss if is_graphed else step()).item())
        return losses, model.state_dict()

    model = network()
    batches = [(torch.randn(5, 2, 8).cuda(), torch.randint(3, (5,)).cuda()) for _ in range(3)]
    torch.testing.assert_close(train(copy.deepcopy(model), is_graphed=True), train(model, is_graphed=False))


def test_graphed_callables_give_the_same_gradients():
    plain = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)).cuda()
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(plain), (torch.zeros(3, 4, device="cuda"),))
    x = torch.randn(3, 4, device="cuda")
    for model in (plain, graphed):
        model(x).square().sum().backward()
    torch.testing.assert_close(*([p.grad for p in model.parameters()] for model in (graphed, plain)))


def test_each_replay_draws_new_numbers_that_follow_the_seed():
    ones = torch.ones(64, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        both = torch.stack([F.dropout(ones), F.dropout(ones)])

    def replay():
        graph.replay()
        return both.tolist()

    torch.manual_seed(1)
    first, second = replay(), replay()
    torch.manual_seed(1)
    assert first[0] != first[1] != second[1]
    assert replay() == first


def test_a_capture_keeps_no_temporary_alive():
    x = torch.ones(1 << 18, device="cuda")
    before = torch.cuda.memory_allocated()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = x
        for _ in range(20):
            y = y + 1
    assert torch.cuda.memory_allocated() - before < 2 * x.nbytes
    graph.replay()
    assert y[-1].item() == 21
