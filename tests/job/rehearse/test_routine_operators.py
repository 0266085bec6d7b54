"""Most operators of a large job take a short path, which must tell the same as the long one."""

from product import rehearse

LARGE = """
x = torch.randn(16384, 4096, device="cuda") @ torch.randn(4096, 4096, device="cuda")
"""


def test_counters_are_exact_and_unknown_ones_stay_so(tmp_path):
    source = f"""{LARGE}
norm, counts, guess = nn.BatchNorm1d(4096).cuda(), torch.tensor([5, 7]).cuda(), x.argmax()
for _ in range(3):
    norm(x)
    counts[1].add_(-4)
    guess += 1_000_000
    torch.ones(3, device="cuda")[guess[None]]
print(norm.num_batches_tracked.item(), *counts.tolist())
"""
    assert rehearse(tmp_path, source).passed().printed == ["3 5 -5"]


def test_memory_goes_to_the_innermost_line_of_the_users_around_a_librarys_layers(tmp_path):
    source = f"""{LARGE}
def stack():
    return nn.Sequential(nn.Sequential(nn.Linear(4096, 4096), nn.Tanh()), nn.Linear(4096, 4096), nn.Tanh()).cuda()
model, side = stack(), stack()
model[0].register_forward_hook(lambda _layer, _args, out: side(out))
first = model(x)
second = model(x[:8192])
"""
    lines = rehearse(tmp_path, source).passed().report["memory"][0]["breakdown"]["lines"]
    mib = {line["location"]["source"].split()[0][:8]: line["size_bytes"] >> 20 for line in lines}
    # Each tanh keeps its result. The peak comes while the input of the last one is alive too.
    assert (mib["first"], mib["second"], mib["model[0]"]) == (2 * 256, 3 * 128, 2 * 256 + 2 * 128)


def test_casting_unknown_floats_keeps_them_unknown(tmp_path):
    source = f"""{LARGE}
known = torch.full((4, 4), float("inf"), device="cuda", dtype=torch.half)
known.copy_(x[:4, :4])
print(known.isfinite().all().item(), x.half().bfloat16()[0, 0].isfinite().item())
"""
    assert rehearse(tmp_path, source).passed().printed == ["True True"]


def test_an_operator_that_needs_no_launch_still_refuses_what_its_kernel_would(tmp_path):
    source = f"""{LARGE}
x.relu_().relu_()
x.add_(x * 2).add_(x * 2)
calls = x[:1].expand(3, -1).relu_, (x > 0).relu_, lambda: x[1:].add_(x[:-1]), lambda: x[:1].add_(x * 2)
for call in calls:
    try:
        call()
    except RuntimeError as error:
        print(str(error).split()[0])
print(torch.ones_like(x.sum()).item(), torch.zeros((), device="cuda").fill_(2).fill_(-0.25).item())
"""
    assert rehearse(tmp_path, source).passed().printed == [
        "unsupported",
        "Boolean",
        "unsupported",
        "output",
        "1.0 -0.25",
    ]


def test_the_last_of_a_few_labels_is_checked_wherever_they_lie_in_their_storage(tmp_path):
    source = f"""{LARGE}
labels = torch.tensor([-1, 0, 9, 10]).cuda()
nn.functional.cross_entropy(x[:2, :10], labels[1:3])
nn.functional.cross_entropy(x[:2, :10], torch.tensor([0, 10, 9]).cuda()[::2])
nn.functional.cross_entropy(x[:3, :10], labels[1:])
"""
    rehearse(tmp_path, source).failed("label-out-of-range", at="labels[1:])")
