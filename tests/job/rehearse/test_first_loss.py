"""A few samples of a large job's first batch are computed, and prove only what must hold for the whole batch."""

import pytest
from product import rehearse

IMAGES = """
layers = nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.AdaptiveAvgPool2d(1)
model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, 10)).cuda()
x, y = torch.randn(64, 3, 64, 64).cuda(), torch.randint(10, (64,)).cuda()
"""
TOKENS = """
layer = nn.TransformerEncoderLayer(512, 8, batch_first=True)
model = nn.Sequential(nn.Embedding(100, 512), layer, nn.Linear(512, 100)).cuda()
x = torch.randint(100, (64, 128)).cuda()
y = x.clone()
"""
CHECK = "assert torch.isfinite(loss)"


def step(folder, setup, loss, check=CHECK, *, is_mixed=False):
    source = f"""{setup}
scaler = torch.amp.GradScaler(enabled={is_mixed})
with torch.autocast("cuda", enabled={is_mixed}):
    out = model(x)
    loss = {loss}
{check}
scaler.scale(loss).backward()
"""
    done = rehearse(folder, source)
    assert "heavy arithmetic is skipped" in done.process.stderr
    return done


def test_a_job_that_stops_on_its_first_loss_fails(tmp_path):
    step(tmp_path, IMAGES, "F.nll_loss(out.log(), y)").failed("non-finite", at=CHECK, says=["`log` makes nan"])


def test_samples_are_followed_where_the_batch_is_not_the_first_dimension(tmp_path):
    done = step(tmp_path, TOKENS, "out.sqrt().mean() + out.std()", check="", is_mixed=True)
    done.warned("non-finite", says=["`sqrt` makes nan", "from step 1 on"])


@pytest.mark.parametrize("kept", ["first", "first[:, 1:]", "first.relu_().flatten(1)"])
def test_samples_last_while_the_job_can_reach_them(tmp_path, kept):
    setup = f"""
x, stem, layer = torch.randn(128, 3, 128, 128).cuda(), nn.Conv2d(3, 64, 1).cuda(), nn.Conv2d(64, 64, 1).cuda()
class Skip(nn.Sequential):
    def forward(self, x):
        first = stem(x)
        skip, x = {kept}, layer(first)
        del first
        for _ in range(6):
            x = layer(x)
        return (skip - 1).log().mean() + x.mean()
model = Skip(stem, layer)
"""
    step(tmp_path, setup, "out").failed("non-finite", at=CHECK, says=["`log` makes nan"])


def test_logits_in_the_place_of_probabilities(tmp_path):
    step(tmp_path, IMAGES, "F.binary_cross_entropy(out, F.one_hot(y, 10).float())").failed("probability-out-of-range")


@pytest.mark.parametrize(
    ("setup", "loss"),
    [
        (TOKENS + "y[:2] = -100", "F.cross_entropy(out.flatten(0, 1), y.flatten())"),
        (IMAGES, "torch.where(out > 0, out.log(), 0).mean() + out.sqrt().nanmean()"),
        (IMAGES + "x[1] = x[0]", "((out - out.mean(0)) / out.std(0)).mean()"),
        (IMAGES + "model[-1].weight.data.fill_(3e38)", "F.cross_entropy(out, y)"),
    ],
    ids=["ignored labels", "masked nan", "statistics of the batch", "uninitialised weights"],
)
def test_what_only_the_samples_show_is_no_fault(tmp_path, setup, loss):
    step(tmp_path, setup, loss, is_mixed=True).passed()
