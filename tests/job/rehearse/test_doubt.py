"""A failure is doubted by what it derives from, and not by what else its line mentions."""

import sys
import textwrap

import pytest
from product import rehearse

SKIPPED = """
import sys
large = torch.ones(2000, 2000, device="cuda", requires_grad=True)
scores = large @ large
loss = scores.mean()
"""
TRAINER = """
def fit(model, loss, length, on_end=lambda losses: None):
    losses = [loss.item()]
    model(length)
    on_end(losses)
def check(length):
    if length > 448:
        raise ValueError("too long")
"""
needs_columns = pytest.mark.skipif(sys.version_info < (3, 11), reason="a traceback has only lines")

KNOWN = [
    pytest.param(
        "import logging\nlogger = logging.getLogger()\nlogger.log(9, loss.item())\nlogger.setLevel('loud')",
        "script-error",
        id="in what has logged it",
    ),
    pytest.param("print(loss.item(), 'ab'[7])", "script-error", id="beside it", marks=needs_columns),
    pytest.param("loss.item() / len([])", "script-error", id="the divisor", marks=needs_columns),
    pytest.param("history = [loss.item()]\nhistory[5]", "script-error", id="a list of them"),
    pytest.param("if len(scores) != 3:\n    raise ValueError(loss.item())", "script-error", id="in the message"),
    pytest.param(
        "best = 9\nif loss.item() < best:\n    best = loss.item()\n    torch.save(modle, 'a')",
        "script-error",
        id="on a first best value",
    ),
    pytest.param(
        "def read():\n    count = loss.item()\n    return count, 0\nvalue, count = read()\n1 / count",
        "script-error",
        id="a namesake",
    ),
    pytest.param(
        "class Model(nn.Module):\n    def forward(self, x):\n        print(x.mean().item())\n        return x\n"
        "Model()(scores) + scores[:3]",
        "shape-mismatch",
        id="a model that logs",
    ),
    pytest.param(
        "path = f'{loss.item()}.pt'\ntorch.save(nn.ReLU(), path)\ntorch.load(path)",
        "script-error",
        id="a class that may not be loaded",
    ),
    pytest.param("weight = loss.item()\nscores * weight + scores[:3]", "shape-mismatch", id="a factor"),
    pytest.param(
        "for label in (1, 2000):\n    F.cross_entropy(scores, torch.full((2000,), label).cuda()).item()",
        "label-out-of-range",
        id="a label",
    ),
]
DERIVED = {
    "a key": "{'c1': 1}[f'c{scores[0].argmax().item()}']",
    "a filtered list": "kept = [score for score in scores[0].tolist() if score > 2]\nkept[0]",
    "a gate in an object": """
        class Gate:
            def __call__(self, value):
                if value < 2:
                    sys.exit(2)
        Gate()(loss.item())
    """,
    "an exit code": "sys.exit(0 if loss.item() > 2 else 1)",
    "a hard exit": "import os\nif loss.item() < 2:\n    os._exit(1)",
    "a loop that never left": """
        for _ in range(3):
            if loss.item() > 2:
                break
        else:
            raise RuntimeError("no convergence")
    """,
    "a branch": "if loss.item() < 1:\n    1 + 'a'",
    "an uploaded index": """
        rows = (scores[0].detach().cpu().numpy() * 100).astype(int)
        nn.Embedding(10, 4).cuda()(torch.from_numpy(rows).cuda())
    """,
    "a model that selects": """
        class Model(nn.Module):
            def forward(self, x):
                return x[x[:, 0] > 0.3]
        Model()(scores) + scores[:3]
    """,
    "a size": "kept = scores[scores < 5]\nkept[:, None] - kept[None]",
}


@pytest.mark.parametrize(("source", "cause"), KNOWN)
def test_a_failure_on_known_values_is_proven(tmp_path, source, cause):
    assert rehearse(tmp_path, SKIPPED + source).failed(cause)["confidence"] == "proven"


@pytest.mark.parametrize("source", DERIVED.values(), ids=DERIVED)
def test_a_failure_that_derives_from_a_placeholder_is_no_error(tmp_path, source):
    rehearse(tmp_path, SKIPPED + textwrap.dedent(source)).inconclusive("may be the rehearsal's doing")


def with_trainer(folder, call):
    (folder / "site-packages").mkdir()
    (folder / "site-packages" / "trainer.py").write_text(TRAINER)
    setup = "sys.path.append('site-packages')\nimport trainer\nmodel = nn.Module()\nmodel.forward = trainer.check\n"
    return rehearse(folder, SKIPPED + setup + call)


def test_a_trainer_that_reads_the_loss_casts_no_doubt_on_its_model(tmp_path):
    with_trainer(tmp_path, "trainer.fit(model, loss, 600)").failed("script-error", says=["too long"])


def test_what_a_trainer_hands_to_a_callback_is_doubted(tmp_path):
    source = "def on_end(losses):\n    assert losses[0] > 2\ntrainer.fit(model, loss, 1, on_end)"
    with_trainer(tmp_path, source).inconclusive("may be the rehearsal's doing")
