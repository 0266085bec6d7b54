"""Which floats that the host reads decide the size of something on a GPU, and in which direction."""

import pytest
from product import write

from cudamedic._core.source import host_sizes

READ = "scores = model(x).max(1).values.cpu().numpy()"
CASES = [
    ("model(x[scores > 0.9])", 1),
    ("keep = np.where(scores < limit)[0]\nbatch = x[keep]\nloss = model(batch)", -1),
    ("model(x[0.9 < scores])", 1),
    ("model(x[~(scores > 0.9)])", -1),
    ("model(x[1 - scores > 0.9])", -1),
    ("torch.stack([a for a, s in zip(x, scores) if s >= 0.9]).to(device)", 1),
    ("hard = []\nfor a, s in zip(x, scores):\n    if s < 0.1:\n        hard.append(a)\ntorch.stack(hard).cuda()", -1),
    ("torch.zeros(int(scores.max() * 100), 8, device='cuda')", 1),
    ("count = (scores > 0.5).sum()\nmodel(x[:count])", 1),
    ("def sure(values):\n    return np.flatnonzero(values > 0.9)\nmodel(x[sure(scores)])", 1),
    ("def train(rows):\n    model(rows)\ntrain(x[scores > 0.9])", 1),
    ("class Net:\n    def forward(self):\n        self.head(x[scores > 0.9])", 1),
    # None of these sizes anything on a GPU.
    ("print(len(x[scores > 0.9]), np.mean(labels[scores > 0.9]))", 0),
    ("from sklearn.metrics import f1_score\nf1_score(labels[scores > 0.5], scores[scores > 0.5])", 0),
    ("model(x[np.argsort(scores)[-32:]])", 0),
    ("model(torch.tensor(np.where(scores > 0.5, 1, 0)).cuda())", 0),
    ("start = int(scores.max())\nmodel(x[start : start + 8])", 0),
    ("state, reward = env.step(scores)\nmodel(torch.tensor(state).cuda())", 0),
    ("from torch.utils.data import DataLoader\nfor batch in DataLoader(x[scores > 0.9]):\n    model(batch.cuda())", 0),
    ("if scores.mean() > best:\n    best = scores.mean()\n    model(x.cuda())", 0),
    ("total = scores" + " - 1" * 2000, 0),
]


@pytest.mark.parametrize(("source", "sign"), CASES, ids=[source[:40] for source, _ in CASES])
def test_direction(tmp_path, source, sign):
    write(tmp_path / "train.py", f"{READ}\n{source}", "")
    assert host_sizes.direction(str(tmp_path / "train.py"), 1) == sign
