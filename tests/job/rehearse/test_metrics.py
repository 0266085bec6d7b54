"""A large job's metrics are placeholders, which improve as it trains and let it reach its end."""

import textwrap

from product import rehearse

TRAINING = """
model = nn.Sequential(nn.Linear(64, 8192), nn.Linear(8192, 8192), nn.Linear(8192, 5)).cuda()
optimizer = torch.optim.SGD(model.parameters())
features, labels = torch.randn(512, 64), torch.randint(5, (512,))
def train():
    loss = F.cross_entropy(model(features.cuda()), labels.cuda())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss
"""


def training(folder, source):
    return rehearse(folder, TRAINING + textwrap.dedent(source))


def test_each_kind_of_metric_improves(tmp_path):
    source = """
        rows = []
        for epoch in range(8):
            train()
            with torch.no_grad():
                scores, y = model(features.cuda()), labels.cuda()
                guesses = scores.argmax(1)
                inter = ((guesses == 1) & (y == 1)).sum().item()
                union = ((guesses == 1) | (y == 1)).sum().item()
                matrix = torch.bincount(5 * y + guesses, minlength=25).view(5, 5).cpu()
                rows.append([
                    -F.cross_entropy(scores, y).item(),
                    (guesses == y).sum().item(),
                    -(guesses != y).float().mean().item(),
                    (guesses.cpu() == labels).sum(),
                    (scores.softmax(1).cpu().argmax(1) == labels).sum(),
                    inter / union,
                    matrix.trace() / matrix.sum(),
                    scores.std().item(),
                ])
        *named, unnamed = torch.tensor(rows).T
        print([bool((column.diff() > 0).all()) for column in named])
        print([(sign * unnamed).cummax(0).indices.unique().numel() >= 4 for sign in (1, -1)])
    """
    assert training(tmp_path, source).passed().printed == [str([True] * 7), "[True, True]"]


def test_a_best_value_that_stays_on_the_gpu_is_beaten_and_a_last_gate_holds(tmp_path):
    source = """
        best = float("inf")
        for epoch in range(6):
            loss = train().detach()
            if loss >= best:
                break
            best = loss
            torch.save(model[0].state_dict(), "best.pt")
            if (model(features.cuda()).argmax(1) == labels.cuda()).float().mean() > 0.95:
                break
        model[0].load_state_dict(torch.load("best.pt"))
        assert (model(features[:100].cuda()).argmax(1).cpu() == labels[:100]).float().mean() > 0.95
        print(epoch)
    """
    assert training(tmp_path, source).passed().printed == ["5"]


def test_a_metric_improves_over_a_job_that_jumps(tmp_path):
    source = """
        best = 1e9
        for step in range(200_000):
            loss = train()
            if step % 10_000 == 0:
                if loss.item() >= best:
                    break
                best = loss.item()
        print(step)
    """
    assert training(tmp_path, source).passed().printed == ["199999"]


def test_a_best_value_that_nothing_can_beat_leaves_no_checkpoint(tmp_path):
    source = """
        best = 0
        for epoch in range(2):
            if (loss := train().item()) < best:
                best = loss
                torch.save(model[0].state_dict(), "best.pt")
        torch.load("best.pt")
    """
    training(tmp_path, source).inconclusive("may be the rehearsal's doing")


def test_an_exit_on_a_placeholder_is_no_pass(tmp_path):
    source = """
        for epoch in range(5):
            if train().item() < 2:
                raise SystemExit
    """
    training(tmp_path, source).inconclusive("exit early")


def test_a_threshold_on_scores_keeps_few(tmp_path):
    source = """
        scores = model[:2](features.cuda()).flatten().sigmoid()
        kept = scores[scores > 0.3]
        kept[:, None] - kept[None]
        assert len(kept) == (scores > 0.3).sum().item()
    """
    training(tmp_path, source).passed()
