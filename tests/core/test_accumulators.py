"""Which numbers and containers that a job builds up go into its model, and at which line."""

import textwrap

import pytest
from product import write

from cudamedic._core.source import accumulators
from cudamedic._core.source.buildups import Buildup
from cudamedic._core.source.loop_bodies import body_of
from cudamedic._core.source.subjects import Subject

NUMBER, CONTAINER, ARRAY, CONTENTS, NESTING, ITEM = Buildup
CASES = [
    (NUMBER, "n += k\nids = torch.randint(n, (8,))\nmodel(ids.cuda())", {3}),
    (NUMBER, "n = min(n + k, cap)\nx = torch.zeros(n, 8)", {2}),
    (NUMBER, "state.n *= 1.01\ny = F.dropout(x, p=state.n)", {2}),
    (NUMBER, "from torch.distributions import Normal\nn -= k\nNormal(0, n)", {3}),
    (NUMBER, "n += k\nring[n : n + k] = x", {2}),
    (
        NUMBER,
        "def pick(top):\n    return rng.integers(top)\nn += k\nnet.table = nn.Embedding(9, 9)\nnet.table(pick(n))",
        {5},
    ),
    (NUMBER, "n += k\nleft = 1 - n / budget\nrate = math.sqrt(left)", {3}),
    (NUMBER, "n += k\nrate = (1 - n / budget) ** 0.9\nerror = (n - goal) ** 2", {2}),
    (NUMBER, "n -= k\nrate = math.log(n)", {2}),
    (NUMBER, "n += k\nrate = math.sqrt(max(1 - n / budget, 0)) * math.log(n)", set()),
    (NUMBER, "n = k\nmodel(n)", set()),
    (NUMBER, "n += loss.item()\nprint(n / count)\nwriter.add_scalar('loss', n)\nscheduler.step(n)", set()),
    (
        NUMBER,
        "n += k\ntotal = torch.tensor([n], device='cuda')\ndist.all_reduce(total)\ntorch.save({'n': n}, path)",
        set(),
    ),
    (NUMBER, "n += k\nmodel(x, n > 100)", set()),
    (NUMBER, "from torchvision.transforms.functional import crop\nn += k\ncrop(image, 0, 0, n, n)", {3}),
    (NUMBER, "import cv2\nn -= k\ncv2.GaussianBlur(image, (n, n), 0)", {3}),
    (NUMBER, "n += k\nenv.set_difficulty(level=n)", {2}),
    (NUMBER, "n += k\ncrop.size = (n, n)\nstate.seen = n\npbar.n = n\nprint(state.seen)", {2}),
    (NUMBER, "import json, wandb, matplotlib.pyplot as p\nn += k\njson.dumps(n), wandb.Table(n), p.hist(n)", set()),
    (NUMBER, "class Row(NamedTuple):\n    n: int\nn += k\nrows.Row(n), text.ljust(n), average.mul_(n)", set()),
    (NUMBER, "more = n + k\nn = more\nmodel(torch.arange(n))", {3}),
    (CONTAINER, "n.append(reply)\nmodel(**tokenizer.pad(n))", {2}),
    (CONTENTS, "while True:\n    x = n[ids]\n    model(x)\n    x = x + noise\n    n[ids] = x", {3}),
    (NUMBER, "n = n" + " - 1" * 2000, set()),
    (CONTAINER, "n[word] = len(n)\nmodel(torch.tensor([n[word] for word in words]))", {2}),
    (CONTAINER, "n.append(x)\nmodel(torch.stack(n))", {2}),
    (CONTAINER, "def draw(items):\n    return items[random.randrange(len(items))]\nn.append(x)\nmodel(draw(n))", set()),
    (CONTAINER, "n.append(x)\nmodel(torch.stack(random.sample(n, 8)))", set()),
    (ARRAY, "n = np.concatenate([n, new])\nmodel(torch.arange(n.shape[0]))", {2}),
    (CONTENTS, "n[picked] = True\npool = np.flatnonzero(~n)\npicked = rng.choice(pool, 8, replace=False)", {1}),
    (CONTENTS, "n[ids] += 1\nyoung = (n < 9).nonzero().squeeze(1)\nmodel(x[young])", {3}),
    (CONTENTS, "n.index_add_(0, ids, ones)\nmodel(n.argsort())", {2}),
    (CONTENTS, "np.add.at(n, ids, 1)\nmodel(torch.from_numpy(n))", {2}),
    (CONTENTS, "def advance(x):\n    return x * 1.1\nwhile True:\n    n = advance(n)\n    model(n)", {5}),
    (CONTENTS, "n[ids] += 1\nring[: len(n)] = 0", set()),
    (CONTENTS, "n[ids] += 1\nmodel(n" + ".abs()" * 40 + ")", {2}),
    (CONTENTS, "n[cursor] = observation\nmodel(n[ids])", set()),
    (CONTENTS, "for n, y in loader:\n    n = n / 255\n    model(n)", set()),
    (CONTENTS, "while True:\n    n = ids.clone()\n    n[n == 0] = -100\n    model(n)", set()),
    (CONTENTS, "def forward(self, n):\n    n = n + block(n)\n    return F.relu(n)", set()),
    (CONTENTS, "n[labels, guesses] += 1\nprint(n.trace() / n.sum())", set()),
    (CONTENTS, "def draw(size):\n    return ids[:size]\nwhile True:\n    n = draw(stage['n'])\n    model(n)", set()),
    (NUMBER, "n = args.n + random.randrange(9)\nmodel(torch.arange(n))", set()),
    (NUMBER, "n = state['n'] + k\nstate['n'] = n\nmodel(torch.arange(n))", {3}),
    (CONTENTS, "state.n[ids] = state.n[ids] + 1\nmodel(state.n)", {2}),
    (CONTENTS, "def push(self):\n    n = int(self.n)\n    self.ring[n] = x\n    self.n[0] = n + k", {3}),
    (NESTING, "n = first\nfor more in rounds:\n    n = ConcatDataset([n, more])", {3}),
    (NESTING, "for seed in seeds:\n    n = make(seed)\n    n = Wrapper(n)", set()),
    (NESTING, "while True:\n    n = State(step=n.step + 1)", set()),
    (ARRAY, "n = n.to(device)\nmodel(torch.arange(n.shape[0]))", set()),
]


def uses_in(folder, buildup, names=("n",), *, goes_one_way=False):
    """For the loop at the first line."""
    subject = Subject(frozenset(names), buildup, goes_one_way)
    return accumulators.uses(frozenset(map(str, folder.iterdir())), (str(folder / "train.py"), 1), subject)


@pytest.mark.parametrize(("buildup", "source", "lines"), CASES, ids=[source[:60] for _, source, _ in CASES])
def test_uses(tmp_path, buildup, source, lines):
    write(tmp_path / "train.py", "while True:\n" + textwrap.indent(source, "    "), "")
    assert {use.line[1] - 1 for use in uses_in(tmp_path, buildup) if not use.takes_any_but_zero} == lines


@pytest.mark.parametrize(
    ("use", "is_rounded"), [("step % int(n)", True), ("1 / n", False), ("math.log(n)", False), ("n / 2", None)]
)
def test_a_number_that_shrinks_may_come_to_divide_by_zero(tmp_path, use, is_rounded):
    write(tmp_path / "train.py", f"while True:\n    n /= 2\n    {use}", "")
    found = [(each.takes_any_but_zero, each.is_rounded) for each in uses_in(tmp_path, NUMBER)]
    assert found == ([] if is_rounded is None else [(True, is_rounded)])


SIZER = "class Sizer:\n    def {}(self, *_): return self.n\nclass Own(Sizer): pass\ns = Own()\ns.n += k\n"
WAYS = [
    (NUMBER, "n: int = n + k\nsize: int = 2 * n\nmodel(size)", True),
    (NUMBER, "model(n := n + k)", True),
    (NUMBER, "n, m = m, n + k\nmodel(n)", True),
    (NUMBER, "n, m = k, n + k\nmodel(n)", False),
    (NUMBER, "def advance(a, b): return a + k, b\nn, m = advance(n, m)\nmodel(n)", True),
    (NUMBER, "n += k\ndraw = lambda: n\nmodel(draw())", True),
    (NUMBER, "n += k\ndef draw(): return n\ndef run(make): model(make())\nrun(draw)", True),
    (NUMBER, "n += k\ndef draw(a, b): model(b)\ndraw(**dict(b=n))", True),
    (NUMBER, "n += k\ndef draw(a, *rest, b): model(b)\ndraw(1, 2, n)", False),
    (NUMBER, "n += k\nimport functools\ndef draw(a): model(a)\nfunctools.partial(draw, n)()", True),
    (NUMBER, "n += k\ndef draw(a=n): model(a)", True),
    (NUMBER, "def sizes():\n    n += k\n    yield n\nmodel(next(sizes()))", True),
    (NUMBER, "n += k\ndef phase(): yield n\nwith phase() as size: model(size)", True),
    (NUMBER, "s.n += k\nmodel(getattr(s, 'n'))", True),
    (NUMBER, "s.n += k\nmodel(**vars(s))", True),
    (NUMBER, "s.n += k\nmodel(getattr(s, 'other'), **vars(args))\nprint(s.n)", False),
    (NUMBER, SIZER.format("__call__") + "model(s())", True),
    (NUMBER, SIZER.format("forward") + "model(s())", True),
    (NUMBER, SIZER.format("__getitem__") + "model(s[0])", True),
    (NUMBER, SIZER.format("__len__") + "model(len(s))", True),
    (NUMBER, SIZER.format("__len__") + "model(s.sample())", False),
    (NUMBER, "n += k\ndef update(v): model(v)\ndef log():\n    row = {}\n    row.update(v=n)", False),
    (NUMBER, "n += k\nmodel(float(f'{n:.3f}'))", True),
    (CONTAINER, "n.append(x)\nmodel(sum(1 for _ in n))", True),
    (NUMBER, "n -= k\nshare = 1 / n", True),
    (NUMBER, "n += k\nvariance = squares / (n - 1)", False),
    (NUMBER, "import struct\nn += k\nstruct.pack('I', n)", True),
    (NUMBER, "from math import exp\nn += k\nexp(n / 9)", True),
    (NUMBER, "n += k\nmath.exp(n / count), math.exp(min(n, 20))", False),
    (CONTENTS, "n.append(n[-1] + k)\nmodel(n[-1])", True),
    (CONTAINER, "n.add(x)\nmodel(len(sorted(n)))", True),
    (CONTAINER, "n.add(x)\nlive = [at for at in range(9) if at not in n]\nscores[:, live]", True),
    (NESTING, "def shifted(f): return lambda x: f(x) + 1\nn = shifted(n)", True),
    (NESTING, "def cleaned(x): return x.strip()\nn = cleaned(n)", False),
]


@pytest.mark.parametrize(("buildup", "source", "is_used"), WAYS, ids=[source[-50:] for _, source, _ in WAYS])
def test_each_way_in_which_python_hands_a_value_on(tmp_path, buildup, source, is_used):
    write(tmp_path / "train.py", "while True:\n" + textwrap.indent(source, "    "), "")
    assert bool(uses_in(tmp_path, buildup)) == is_used


PROPERTY = """class G:
    @property
    def size(self): return self.n
    @size.setter
    def size(self, value): self.n = value
g.size += k"""


@pytest.mark.parametrize(
    ("change", "is_built_up"),
    [("setattr(g, key, more)", True), ("g = replace(g, n=more)", True), (PROPERTY, True), ("g.n = step // 9", False)],
)
def test_what_goes_one_way_is_built_up_unless_the_source_makes_it_afresh(tmp_path, change, is_built_up):
    write(tmp_path / "train.py", "while True:\n" + textwrap.indent(f"{change}\nmodel(g.n)", "    "), "")
    assert bool(uses_in(tmp_path, NUMBER, goes_one_way=True)) == is_built_up


def test_a_container_is_changed_under_one_name_and_read_under_another(tmp_path):
    write(tmp_path / "train.py", "while True:\n    graph['n'] += k\n    model(stats['graph']['n'])", "")
    assert uses_in(tmp_path, NUMBER, ["graph", "stats"])


def test_a_checkpoint_from_which_the_job_may_resume_builds_nothing_up(tmp_path):
    resume = "step = n['step']\nnet.load_state_dict(n['net'])\nmodel(n['sample'])"
    write(tmp_path / "train.py", f"while True: n = dict(step=0) | {{'step': step}}\n{resume}", "")
    assert not uses_in(tmp_path, NUMBER)


def test_a_number_is_followed_into_another_file(tmp_path):
    write(
        tmp_path / "graph.py",
        "class Graph:\n    def sample(self):\n        self.n += 1\n        return torch.arange(self.n)",
        "",
    )
    write(tmp_path / "train.py", "ids = graph.sample()\nmodel(ids)", "")
    assert {use.line for use in uses_in(tmp_path, NUMBER)} == {(str(tmp_path / "train.py"), 2)}


@pytest.mark.parametrize(
    ("use", "is_rounded"),
    [
        ("model(x * n)", False),
        ("model((x * n).astype(np.float32))", False),
        ("model((x * n).astype(int))", True),
        ("model(x[: int(n * 64)])", True),
        ("torch.zeros(max(64 * n // 1, 0))", True),
    ],
)
def test_a_use_may_be_rounded(tmp_path, use, is_rounded):
    write(tmp_path / "train.py", f"n *= 0.99\n{use}", "")
    uses = uses_in(tmp_path, NUMBER)
    assert {each.is_rounded for each in uses} == {is_rounded}


LOOP = "for step in range(9):\n    "
CLASSES = "class Root:\n    def __init__(s): state.n += draw()\nclass Base(Root): pass\n"


@pytest.mark.parametrize(
    ("source", "is_moved"),
    [
        (LOOP + "n += int(x.max() > 5)", True),
        (LOOP + "x = read()\n    if x > 5: n += 1", True),
        ("def grow():\n    state.n = state.n + 1\n" + LOOP + "if env.is_new(): grow()", True),
        ("class Task:\n    def training_step(self, x):\n        if x[0]: self.n.append(1)", True),
        ("def grow():\n    global n\n    n += draw()\n" + LOOP + "grow()", True),
        ("def grow(n):\n    n += draw()\n" + LOOP + "grow(n)", True),
        ("def sizes():\n    n += draw()\n    yield n\n" + LOOP + "next(sizes())", True),
        ("def train():\n  " + LOOP + "model.train()\n    n += draw()", True),
        ("def total():\n    n = n + draw()\n" + LOOP + "total()", False),
        (CLASSES + "class Box(Base):\n    def __init__(s): super().__init__()\n" + LOOP + "Box()", True),
        (CLASSES + "class Box(dict):\n    def __init__(s): super().__init__()\n" + LOOP + "Box()", False),
        (CLASSES + LOOP + "isinstance(x, Root)", False),
        ("def keep(n):\n    state.n = n\n" + LOOP + "if draw(): keep(5)", False),
        ("class Net:\n    def forward(self, x):\n        if x[0]: self.n += 1\n" + LOOP + "net(x)", True),
        (LOOP + "n += 1", False),
        (LOOP + "if args.grows: n += 1", False),
        (LOOP + "is_due = step % 500 == 0\n    if is_due: n += draw()", False),
        (LOOP + "if draw(): n = min(n + 1, 9)", False),
        (LOOP + "if n < 9: n += draw()", False),
        (LOOP + "n = 0\n    for each in batch: n += size(each)", False),
        (LOOP + "if draw(): n.append(1); n.pop(0)", False),
        ("for each in rows: n += size(each)\n" + LOOP + "pass", False),
    ],
)
def test_what_data_may_move_at_any_time(tmp_path, source, is_moved):
    write(file := tmp_path / "train.py", source, "")
    site = str(file), source.partition(LOOP)[0].count("\n") + 1
    assert ("n" in accumulators.moved_by_data(frozenset(site[:1]), site, frozenset())) == is_moved


@pytest.mark.parametrize(
    ("source", "line"),
    [
        (LOOP + "x, *_ = n.step()\n    model(x)", 3),
        (LOOP + "model(**n(texts))", 2),
        (LOOP + "torch.zeros(len(n))", 2),
        (LOOP + "rows[n.size_now]", 2),
        (LOOP + "print(n.compute())\n    model(x.to(n.device))", None),
        ("x = n.read()\n" + LOOP + "model(x)", None),
    ],
)
def test_what_comes_out_of_an_object_in_a_loop(tmp_path, source, line):
    write(file := tmp_path / "train.py", source, "")
    site = str(file), source.partition(LOOP)[0].count("\n") + 1
    assert accumulators.first_use_in_loop(frozenset(site[:1]), site, frozenset("n")) == (line and (str(file), line))


def test_a_tensors_data_is_not_a_buffer_of_that_name(tmp_path):
    write(tmp_path / "train.py", "while True:\n    n.data.lerp_(p.data, 0.1)\n    model(self.data[ids], n)", "")
    assert uses_in(tmp_path, CONTENTS)
    assert not uses_in(tmp_path, CONTENTS, ["data"])


@pytest.mark.parametrize(
    ("source", "is_changed"),
    [
        ("n = []\nn.append(path)\nn = sorted(n, key=score)[:k]", False),
        ("self.n = list(reversed(self.n + [path]))", False),
        ("n += [path]", False),
        ("n[at] += word", True),
        ("more = n[-1] + k\nn.append(more)\nn = n[1:]", True),
        ("longer = n[at] + word\nn[at] = longer", True),
        ("n = [text + word for text in n]", True),
        ("def grow(x): return x * 2\nlonger = grow(n)\nn = longer", True),
        ("n = n[1:] + [n[-1] + word]", True),
    ],
)
def test_whether_a_lists_items_are_made_from_themselves(tmp_path, source, is_changed):
    write(tmp_path / "train.py", "while True:\n" + textwrap.indent(f"{source}\nmodel(n[0])", "    "), "")
    assert bool(uses_in(tmp_path, ITEM, goes_one_way=True)) == is_changed


def test_each_part_of_a_loop_waits_on_the_fewest_tests(tmp_path):
    """Each function calls all the others, so there are too many ways to try them all."""
    calls = "".join(f"    if deep{k}:\n        f{k}()\n" for k in range(60))
    functions = "".join(f"def f{k}():\n    mark{k}\n{calls}" for k in range(60))
    write(file := tmp_path / "train.py", f"while True:\n    if a:\n        f1()\n    f0()\n    f2()\n{functions}", "")
    nodes = body_of(frozenset([str(file)]), str(file), 1).nodes
    counts = {node.id: len(tests) for node, tests in nodes.items() if getattr(node, "id", "").startswith("mark")}
    assert counts == {f"mark{k}": int(k not in (0, 2)) for k in range(60)}
