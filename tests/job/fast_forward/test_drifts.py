"""What a job builds up unevenly and gives to its model is never left behind by a jump."""

import pytest
from long_jobs import EXHAUSTIVE, long_job, steps_of

JOB = """
import collections, random, numpy as np
rng, table = np.random.default_rng(0), nn.Embedding(5_000, 8).cuda()
def train(ids):
    step(table(ids.cuda()), torch.randint(3, (len(ids),)))
{setup}
for i in range(1_000_000):
    {change}
    {body}
"""
DRAW = "train(torch.randint(nodes, (16,)))"
GRAPH = """
class Graph:
    count = 100
    def grow(self): self.count = self.count + int(rng.random() < 0.01)
    def sample(self): return torch.from_numpy(rng.integers(0, self.count, 16))
graph = Graph()
"""
WEIGHTED = "train(torch.from_numpy(rng.choice(200, 16, p=seen / seen.sum())))"
SOFTENED = "step(torch.ones(4, 8), torch.distributions.Categorical(logits=torch.randn(4, 3) / heat).sample())"
WORDS = "ids = [vocab.setdefault(word, len(vocab)) for word in rng.integers(0, 50 + i // 100, 16).tolist()]"


def drifting(folder, setup, change, body, limit):
    return long_job(folder, JOB.format(setup=setup, change=change, body=body), "--time-limit", limit)


@pytest.mark.parametrize(
    ("setup", "change", "body"),
    [
        ("nodes = 100", "nodes += int(rng.poisson(0.01))", DRAW),
        pytest.param("nodes = 100", "nodes += rng.integers(50) // 49", DRAW, marks=EXHAUSTIVE),
        pytest.param("nodes = 100", "if random.random() < 0.01: nodes += 1", DRAW, marks=EXHAUSTIVE),
        pytest.param(
            "seen = np.ones(200, 'int16')", "seen[rng.integers(200, size=9)] += 1", WEIGHTED, marks=EXHAUSTIVE
        ),
        pytest.param(GRAPH, "graph.grow()", "train(graph.sample())", marks=EXHAUSTIVE),
        pytest.param(
            "users = [0] * 99",
            "users.extend([i] * rng.poisson(0.01))",
            "train(torch.randint(len(users), (16,)))",
            marks=EXHAUSTIVE,
        ),
        pytest.param("vocab = {}", WORDS, "train(torch.tensor(ids))", marks=EXHAUSTIVE),
        pytest.param(
            "used = np.zeros(400_000, bool)",
            "used[(pick := rng.choice(np.flatnonzero(~used)[:9], 1))] = True",
            "step()",
            marks=EXHAUSTIVE,
        ),
        pytest.param("top = 2_500", "top += random.choice([-9, 9])", DRAW.replace("nodes", "top"), marks=EXHAUSTIVE),
        pytest.param("n, d = 0, dict.fromkeys(range(9_000))", "n += rng.poisson(0.01)", "step(d[n])", marks=EXHAUSTIVE),
        pytest.param("share = 1.0", "share *= 0.99999", DRAW.replace("nodes", "int(share * 99)"), marks=EXHAUSTIVE),
        pytest.param(
            "x = torch.rand(4, 8)",
            "x = x * 1.0002 + torch.randn(4, 8) / 99",
            "model(x.cuda()).sum().backward()",
            marks=EXHAUSTIVE,
        ),
        pytest.param("heat = 1.0", "heat *= 0.9998", SOFTENED, marks=EXHAUSTIVE),
        pytest.param(
            "p = 0.1", "p *= 1.000003", "step(F.dropout(torch.ones(4, 8), p), torch.ones(4).long())", marks=EXHAUSTIVE
        ),
    ],
)
def test_a_drift_that_ends_in_an_error_is_no_pass(tmp_path, setup, change, body):
    done = drifting(tmp_path, setup, change, body, 25)
    assert done.report["verdict"] == "inconclusive", done.process.stderr
    reasons = "which only the job can move on", "may move on at any time"  # the second if no watched step has moved it
    assert any(reason in " ".join(done.report["not_checked"]) for reason in reasons)


MORE, SHARE = "int(rng.poisson(0.01))", "rng.poisson(0.01) / 5_000"
DROP = "step(F.dropout(torch.ones(4, 8), {}), torch.ones(4).long())"
SETTINGS = (
    "class Settings(dict):\n    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__\ns = Settings(p=0.1)"
)
CLOSURE = "def counter(p):\n    def more(k):\n        nonlocal p\n        return (p := p + k)\n    return more"
PRIVATE = "class S:\n    __p = 0.1\n    def more(self, k):\n        self.__p += k\n        return self.__p\ns = S()"
HELD = {
    "settings": (SETTINGS, f"s.p += {SHARE}", DROP.format("s.p"), "uses `p`"),
    "closure": (f"{CLOSURE}\nmore = counter(0.1)", "pass", DROP.format(f"more({SHARE})"), "uses `p`"),
    "private": (PRIVATE, "pass", DROP.format(f"s.more({SHARE})"), "uses `__p`"),
    "record": (
        "s = collections.namedtuple('S', 'p')(0.1)",
        f"s = s._replace(p=s.p + {SHARE})",
        DROP.format("s.p"),
        "uses `p`",
    ),
    "alias": ("own = (every := [{'p': 0.1}])[0]", f"own['p'] += {SHARE}", DROP.format("every[0]['p']"), "uses `own`"),
    "array": ("p = np.ones(2) / 9", f"np.add(p, {SHARE}, out=p)", DROP.format("p[0]"), "uses `p`"),
    "deque": ("p = collections.deque([0.1], 5)", f"p.append(p[-1] + {SHARE})", DROP.format("p[-1]"), "uses `p`"),
    "ratio": (
        "from fractions import Fraction as R\np = R(1, 9)",
        f"p += R({MORE}, 5_000)",
        DROP.format("float(p)"),
        "uses `p`",
    ),
    "layer": ("drop = nn.Dropout(0.1)", f"drop.p += {SHARE}", "drop(step())", "changes a layer's `p`"),
    "overflow": ("import math\nn = 0", f"n += {MORE}", "step(), math.exp(n / 7)", "uses `n`"),
    "queue": (
        "import queue\ninbox = queue.Queue(9_000)",
        "for _ in range(rng.poisson(1.02)): inbox.put_nowait(0)",
        "step(); inbox.empty() or inbox.get()",
        "`inbox` may fill up",
    ),
    "narrow": (
        "import math\nseen = np.zeros(2, 'int32')",
        "seen += rng.integers(9_000, size=2, dtype='int32')",
        "step(); math.sqrt(seen[0])",
        "outgrow",
    ),
    "churn": (
        "online = list(range(2_000))",
        "draw = rng.random(); draw < 0.01 and online.pop(); draw > 0.996 and online.append(0)",
        "step(); random.sample(online, 24)",
        "`online` keeps shrinking",
    ),
    "name": ("name = 'run'", "name += 'x' * int(rng.poisson(0.002))", "step()", "a file's name"),
    "zero": ("import math\nrate = 1.0", "rate *= 0.999", "step(), math.log(rate)", "uses `rate`"),
    "files": ("import os", "i % 200 or os.open(os.devnull, os.O_RDONLY)", "step()", "run out of descriptors"),
    "text": (
        "n = 100",
        "n += int(rng.poisson(0.05))",
        DRAW.replace("nodes", "int(str(n))"),
        "still rising, as `n` moved on",
    ),
}


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("case", HELD)
def test_a_drift_is_no_pass_however_it_is_held(tmp_path, case):
    *source, reason = HELD[case]
    done = drifting(tmp_path, *source, 20)
    assert done.report["verdict"] == "inconclusive", done.process.stderr
    assert reason in " ".join(done.report["not_checked"])


def test_what_drifts_only_now_and_then_is_followed_to_its_error(tmp_path):
    done = drifting(tmp_path, "nodes = 100", "if i % 20_000 == 0: nodes += random.randint(100, 200)", DRAW, 90)
    done.failed("index-out-of-range")
    assert steps_of(done)["jumped"] > 400_000


@pytest.mark.slow
@pytest.mark.exhaustive
def test_tensors_that_are_kept_by_chance_fill_the_card(tmp_path):
    change = "maps = torch.empty(500_000, device='cuda'); random.random() < 0.02 and kept.append(maps[:16])"
    done = drifting(tmp_path, "kept = []", change, "step()", 20)
    assert done.report["verdict"] != "pass" and not steps_of(done)["jumped"], done.process.stderr


PRUNE = """
import glob, os
def save(number):
    torch.save(model.state_dict(), name := f"step_{{number:0{digits}}}.pt")
    for stale in sorted(glob.glob("step_*.pt"))[:-5]:
        os.remove(stale)
    os.path.getsize(name)
"""


def test_checkpoints_are_pruned_and_their_names_gain_a_digit(tmp_path):
    done = drifting(tmp_path, PRUNE.format(digits=5), "if i % 2_000 == 0: save(i)", "step()", 90)
    assert done.report["verdict"] != "pass" and "step_100000.pt" in done.process.stderr
    done = drifting(tmp_path, PRUNE.format(digits=6), "if i % 2_000 == 0: save(i)", "step()", 90)
    assert steps_of(done.passed())["jumped"] > 900_000


def test_a_pool_that_shrinks_runs_out(tmp_path):
    change = "if i % 5_000 == 0: pool.difference_update(random.sample(sorted(pool), random.randint(15, 55)))"
    done = drifting(tmp_path, "pool = set(range(4_000))", change, "step()", 90)
    done.failed("script-error", says=["Sample larger"])
    assert steps_of(done)["jumped"] > 400_000


@pytest.mark.slow
@pytest.mark.exhaustive
def test_wrappers_pile_up_to_the_limit_of_recursion(tmp_path):
    setup = "from torch.utils.data import Subset\nkept = data(4)"
    done = drifting(tmp_path, setup, "if i % 800 == 0: kept = Subset(kept, range(4)); kept[0]", "step()", 120)
    done.failed("script-error", says=["RecursionError"])


def test_a_counter_may_be_a_key_of_an_ordered_dict(tmp_path):
    change = "recent[i] = i; recent.move_to_end(i); len(recent) > 9 and recent.popitem(last=False)"
    drifting(tmp_path, "recent = collections.OrderedDict()", change, "step()", 90).passed()


def test_a_table_that_grows_with_its_indices_stops_no_jump(tmp_path):
    setup = "rows, links = torch.randn(500, 8).cuda(), torch.randint(500, (500,)).cuda()"
    more = "torch.cat([rows, rows[:9]]), torch.cat([links, torch.arange(len(rows), len(rows) + 9).cuda()])"
    body = "step(rows[links[torch.randint(len(rows), (16,)).cuda()]], torch.ones(16).long())"
    done = drifting(tmp_path, setup, f"if i % 50_000 == 0: rows, links = {more}", body, 90)
    assert steps_of(done.passed())["jumped"] > 900_000


@pytest.mark.parametrize(
    ("setup", "change", "body"),
    [
        pytest.param("nodes = 100", "nodes = min(nodes + int(rng.poisson(2)), 5_000)", DRAW, marks=EXHAUSTIVE),
        ("tokens = 0", "tokens += random.randint(1, 9)", "step(); i % 100_000 or print(f'{tokens / 1e6:.1f}')"),
        pytest.param(
            "kept = collections.deque([1], 900_000)",
            "kept.append(i % 7)",
            "train(torch.tensor([kept[j] for j in rng.integers(len(kept), size=4)]))",
            marks=EXHAUSTIVE,
        ),
        pytest.param(
            "state = np.zeros((4, 8), 'float32')",
            "state += 0.1 * (rng.normal(size=(4, 8)) - state)",
            "step(torch.from_numpy(state), torch.ones(4).long())",
            marks=EXHAUSTIVE,
        ),
        pytest.param(
            "state = np.zeros((4, 8), 'float32')",
            "state += rng.normal(size=(4, 8)) / 99",
            "model(torch.from_numpy(np.sin(state)).cuda()).sum().backward()",
            marks=EXHAUSTIVE,
        ),
        pytest.param(
            "tokens, last, seen = 0, {}, collections.Counter()",
            "tokens += random.randint(1, 9); last.clear(); last[tokens] = seen[tokens]",
            "step()",
            marks=EXHAUSTIVE,
        ),
        pytest.param(
            "noise = 1.0", "noise *= 0.99999", "step(noise * torch.randn(4, 8), torch.ones(4).long())", marks=EXHAUSTIVE
        ),
    ],
)
def test_a_drift_that_comes_to_rest_or_does_no_harm_stops_no_jump(tmp_path, setup, change, body):
    assert steps_of(drifting(tmp_path, setup, change, body, 240).passed())["jumped"] > 900_000
