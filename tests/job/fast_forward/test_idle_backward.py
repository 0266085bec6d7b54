"""A backward pass that leads only to replayed calls starts no kernel, and hides nothing that a real one would show."""

import pytest
from long_jobs import long_job, steps_of

# `late` holds in one step, long after the others have become idle. `scores` comes from a replayed call.
LOOP = """
def allocations():
    return torch.cuda.memory_stats()["allocation.all.allocated"]
head, other = nn.Linear(3, 3).cuda(), nn.Linear(8, 3).cuda()
for i in range(160):
    late, x = i == 150, torch.randn(32, 8).cuda()
    optimizer.zero_grad()
    scores = model(x)
    {forward}
    before = allocations()
    {backward}
    if i == 149:
        print("idle" if allocations() == before else "run")
    if late:
        {look}
"""


def loop(folder, forward, backward="loss.backward()", look="pass"):
    done = long_job(folder, LOOP.format(forward=forward, backward=backward, look=look))
    assert (steps_of(done)["replayed"] > 100, done.printed[0]) == (True, "idle")
    return done


FAULTS = {
    "a saved tensor is changed": (
        "odds = scores.exp(); loss = odds.sum(); late and odds.add_(1)",
        "loss.backward()",
        "inplace-autograd",
    ),
    "a second pass": ("loss = scores.exp().sum()", "loss.backward(); late and loss.backward()", "backward-twice"),
    "a second pass, with nothing saved": (
        "loss = scores.sum()",
        "loss.backward(); late and loss.backward()",
        "backward-twice",
    ),
    "a target of another type": (
        "loss = F.huber_loss(scores, torch.ones_like(scores, dtype=torch.float64 if late else None))",
        "loss.backward()",
        "dtype-mismatch",
    ),
    "a kernel that is not deterministic": (
        "loss = F.adaptive_max_pool2d(scores[None], 2).sum(); torch.use_deterministic_algorithms(late)",
        "loss.backward()",
        "nondeterministic-op",
    ),
    "a larger gradient": (
        "loss = scores[0, 0].expand(9_000_000_000 if late else 2)[:2].sum()",
        "loss.backward()",
        "oom-huge-allocation",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_late_fault_of_the_backward_pass_is_found(tmp_path, name):
    forward, backward, cause = FAULTS[name]
    loop(tmp_path, forward, backward).failed(cause)


HAS_GRADIENTS = "print([each.grad is not None for each in (model[0].weight, head.weight, other.weight)])"
# Each is the rest of the forward pass, the backward pass, a look at the late step, and what that prints.
LISTENERS = {
    "a tensor's hook": (
        "odds = scores.exp(); loss = odds.sum(); late and odds.register_hook(lambda gradient: print(*gradient.shape))",
        "loss.backward()",
        "pass",
        "32 3",
    ),
    "a node's hook": (
        "loss = scores.sum(); late and loss.grad_fn.register_hook(lambda gradients, _: print(*gradients[0].shape))",
        "loss.backward()",
        "pass",
        "32 3",
    ),
    "a hook on what is saved": (
        "hooks = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda x: print(len(x)) or x)"
        "; late and hooks.__enter__(); loss = scores.exp().sum(); late and hooks.__exit__()",
        "loss.backward()",
        "pass",
        "32",
    ),
    "a retained gradient": (
        "loss = scores.sum(); late and scores.retain_grad()",
        "loss.backward()",
        "print(*scores.grad.shape)",
        "32 3",
    ),
    "a weight outside the model": (
        "loss = (scores * (head.bias if late else 2)).sum()",
        "loss.backward()",
        "print(*head.bias.grad.shape)",
        "3",
    ),
    "a kept graph": (
        "loss = scores.exp().sum()",
        "loss.backward(retain_graph=True)",
        "print(*torch.autograd.grad(loss, scores)[0].shape)",
        "32 3",
    ),
    "two models in a row": ("loss = head(scores).sum()", "loss.backward()", HAS_GRADIENTS, "[True, True, False]"),
    "a model that is cut off": (
        "loss = head(scores.detach()).sum()",
        "loss.backward()",
        HAS_GRADIENTS,
        "[False, True, False]",
    ),
}


@pytest.mark.parametrize("name", LISTENERS)
def test_each_gradient_arrives(tmp_path, name):
    *code, printed = LISTENERS[name]
    assert loop(tmp_path, *code).passed().printed[1:] == [printed]


def test_an_input_that_the_used_output_does_not_depend_on_gets_no_gradient(tmp_path):
    source = """
        class Pair(nn.Module):
            def __init__(self):
                super().__init__()
                self.left, self.right = nn.Linear(3, 3), nn.Linear(3, 3)
            def forward(self, a, b):
                return self.left(a), self.right(b)
        pair, other = Pair().cuda(), nn.Linear(8, 3).cuda()
        for _ in range(150):
            x = torch.randn(32, 8).cuda()
            for each in (model, pair, other):
                each.zero_grad()
            pair(model(x), other(x))[0].sum().backward()
        print([each.weight.grad is not None for each in (model[0], pair.left, pair.right, other)])
    """
    done = long_job(tmp_path, source).passed()
    assert (steps_of(done)["replayed"] > 100, done.printed) == (True, ["[True, True, False, False]"])


def test_a_profiler_sees_its_ranges_in_replay_and_torchscript_compiles_them(tmp_path):
    source = """
        for _ in range(100):
            step()
        def marked(x: torch.Tensor):
            with torch.autograd.profiler.record_function("mine"):
                return x + 1
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            step()
            torch.jit.script(marked)(torch.ones(1))
        print({"mine", "Optimizer.step#SGD.step"} <= {event.name for event in profile.events()})
    """
    assert long_job(tmp_path, source).passed().printed == ["True"]
