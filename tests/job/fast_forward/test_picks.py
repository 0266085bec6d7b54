"""A loop that picks its own data does not jump before it has met all that they hold, however it chooses them."""

import sys
import textwrap
import time

import pytest
from long_jobs import long_job, steps_of
from tracked_code import new_milestones

from cudamedic._job.fast_forward.jump.picks import Picks
from cudamedic._job.probe import frames
from cudamedic._job.probe.loops.hook_calls import HOOKS
from cudamedic._job.probe.loops.hooks import Hooks
from cudamedic._job.probe.loops.rewrite import compile_rewritten
from cudamedic._job.probe.work_meter import Meter

IMPORTS = """
import array, bisect, collections, functools, io, itertools, mmap, operator, pathlib, random, sqlite3
import numpy as np, pandas as pd, torch
rng = np.random.default_rng(seed)
np.random.seed(seed), random.seed(seed), torch.manual_seed(seed)
"""


def run_until_free(folder, setup, body, seed=0, most=50_000):
    """The job's variables once four iterations in a row have met no obstacle, as a jump needs; and their number."""
    hooks = Hooks(Meter(), swallowed=None)
    picks, scope, file = (
        Picks(hooks),
        {HOOKS: hooks, "folder": folder, "met": [], "seed": seed, "hooks": hooks, "milestones": new_milestones()},
        str(folder / "train.py"),
    )
    (folder / "train.py").touch()
    exec(compile_rewritten(IMPORTS + textwrap.dedent(setup), file), scope)
    iteration, quiet = compile_rewritten(textwrap.dedent(body), file), 0
    hooks.tracker = new_milestones() if seed % 2 else None  # with which other code runs
    picks.watch()
    time.sleep(0.02)  # files are stamped by a coarser clock
    try:
        for count in range(1, most):
            exec(iteration, scope)
            quiet = 0 if picks.obstacle(is_announced=False, fewest_picks=0) else quiet + 1
            if quiet == 4:
                return scope, count
    finally:
        picks.stop()
    pytest.fail("it would never jump")


DATA = """
labels = [7 if at == 123 else at % 3 for at in range(300)]
items = [(torch.zeros(4), label) for label in labels]
records = [{"x": np.zeros(4), "y": np.array([label])} for label in labels]
by_name = {f"clip{at}": label for at, label in enumerate(labels)}
names, by_class = list(by_name), [labels[at : at + 30] for at in range(0, 300, 30)]
table = pd.DataFrame({"x": rng.random(300), "label": labels})
exec("class Store:\\n    def get(self, key): return labels[int(key)]")  # as a library's, with no hooks
ring, pool, store = collections.deque(labels), [], Store()
text, packed = "".join(str(each) * 20 for each in labels), io.BufferedReader(io.BytesIO(bytes(labels)))
rows, query = sqlite3.connect(":memory:"), "SELECT json_extract(?, ?)"
lengths = np.array([7 if at == 123 else 3 + at % 3 for at in range(300)])
offsets, gaps = np.concatenate([[0], lengths.cumsum()]), torch.tensor(lengths)
floats, raw, typed = np.array(labels, "float32"), bytes(labels) * 20, array.array("h", labels)
columns, images = np.column_stack([rng.random(300), labels]), torch.rand(300, 9, 9)
fields, mapped = np.rec.fromarrays(columns.T, names="x, y"), mmap.mmap(-1, 300)
images[123, 4, 4], mapped[:], masks = torch.nan, bytes(labels), np.tile(floats < 7, (4, 1)).T
amounts, chances = np.where(floats < 7, rng.random(300), 1.5), np.where(floats < 7, rng.random(300), -0.5)
dataset = torch.utils.data.Subset(items, range(300))
for at, label in enumerate(labels):
    (folder / f"{at}.txt").write_text(str(label))
"""
PICKS = [
    "met.append(items[np.random.randint(300)][1])",
    "met.append(items[torch.randint(300, (1,)).item()][1])",
    "met.append(items[torch.randint(300, ())][1])",
    "met += [items[at][1] for at in torch.randperm(300)[:2].tolist()]",
    "met += [records[at]['y'][0] for at in rng.permutation(300)[:2]]",
    "met.append(rng.choice(records)['y'][0])",
    "met.append(by_name[np.random.choice(names)])",
    "met.append(by_name[f'clip{rng.integers(300)}'])",
    "met += [label for _, label in random.sample(items, 2)]",
    "met += random.choices(labels, k=2)",
    "rng.shuffle(items); met += [label for _, label in items[:2]]",
    "met.append(by_class[rng.integers(10)][rng.integers(30)])",
    "met.append(random.choice(list(by_name.values())))",
    "met.append(by_name[random.choice([f'clip{at}' for at in range(300)])])",
    "met.append(int(open(random.choice([str(each) for each in folder.glob('12?.txt')])).read()))",
    "met += random.choices([0, 1, 7], [999, 999, 1])",
    "met += random.choices([0, 1, 7], cum_weights=[999, 1998, 1999])",
    "met.append(labels[121:124][rng.choice(3, p=[0.5, 0.4995, 0.0005])])",
    "met.append([0, 1, 7][torch.multinomial(torch.tensor([999.0, 999, 1]), 1).item()])",
    "met.append(labels[122:125][bisect.bisect([999, 1000, 1999], 1999 * random.random())])",
    "met.append(labels[122:125][np.cumsum([0, 0.5, 0.0005, 0.4995]).searchsorted(rng.random()) - 1])",
    "met.append(by_name.get(f'clip{rng.integers(300)}'))",
    "met.append(store.get(b'%d' % rng.integers(300)))",
    "ring.append(ring.popleft()); met.append(ring[-1])",
    "ring.rotate(-1); met.append(ring[-1])",
    "pool = pool or labels[::-1]; met.append(pool.pop())",
    "at = random.randrange(300); met.append(offsets[at + 1] - offsets[at])",
    "met += gaps[torch.randint(300, (2,))].tolist()",
    "at = random.randrange(5990); met += map(int, text[at : at + 10])",
    "packed.seek(random.randrange(300)); met += packed.read(1)",
    "met += rows.execute(query, (str(labels), f'$[{random.randrange(300)}]')).fetchone()",
    "met += map(labels.__getitem__, rng.integers(300, size=2))",
    "met += operator.itemgetter(*rng.integers(300, size=2))(labels)",
    "take = operator.itemgetter(*rng.integers(300, size=2)); met += take(labels)",
    "met += map(by_name.get, [f'clip{rng.integers(300)}'])",
    "label_at, one_of = labels.__getitem__, rng.choice; met.append(label_at(one_of(300)))",
    "at_random = functools.partial(rng.choice, labels); met.append(at_random())",
    "met += random.sample(random.choice(by_class), 2)",
    "met += table.sample(2).label.tolist()",
    "met.append(table.iloc[rng.integers(300)].label)",
    "met += table['label'].iloc[rng.integers(300, size=2)].tolist()",
    "met.append(dataset[int(rng.integers(300))][1])",
    "with open(f'{folder}/{rng.integers(300)}.txt') as file: met.append(int(file.read()))",
    "met.append(int((folder / f'{rng.integers(300)}.txt').read_text()))",
    "met += floats[rng.integers(300, size=2)].tolist()",
    "met += columns[rng.integers(300, size=2), 1].tolist()",
    "at = random.randrange(298); met += columns[at : at + 2].ravel().tolist()",
    "met.append(7 * images[torch.randint(300, (2,))].isnan().any())",
    "met.append(7 * (not masks[rng.integers(300)].any()))",
    "met.append(7 * (amounts[rng.integers(300)] > 1))",
    "met.append(7 * (chances[rng.integers(-300, 0)] < 0))",
    "met.append(fields[rng.integers(300)]['y'])",
    "met.append(typed[rng.integers(300)])",
    "met.append(raw[rng.integers(6000)])",
    "at = random.randrange(300); met += mapped[at : at + 1]",
    "met += np.take(columns, rng.integers(300, size=2), axis=0).ravel().tolist()",
    "at = rng.integers(300); met.append(np.take(floats, at))",
    "at = rng.integers(300); met.append(np.loadtxt(f'{folder}/{at}.txt'))",
    "met += gaps.index_select(0, torch.randint(300, (2,))).tolist()",
    "met.append(operator.getitem(labels, rng.integers(300)))",
    "met += itertools.islice(by_name.values(), (at := random.randrange(300)), at + 1)",
]


@pytest.mark.parametrize("pick", PICKS)
def test_the_one_odd_item_is_met_before_a_jump(tmp_path, pick):
    for seed in range(5):
        scope, _ = run_until_free(tmp_path, DATA, pick, seed)
        assert 7 in scope["met"], seed


def test_a_pick_within_a_test_is_one_pick_whether_counters_are_tracked_or_not(tmp_path):
    body = "hooks.tracker = None if hooks.tracker else milestones; at += 1; names[at % 101] == 'x'"
    setup = "names, at = list(map(str, range(101))), 0"
    scope, _ = run_until_free(tmp_path, setup, body)
    assert scope["at"] < 120


SOUND = {
    "like items": (
        "items = [(np.zeros(4), at % 3, 0.5, at % 9 == 0) for at in range(20_000)]",
        "[items[at] for at in rng.integers(20_000, size=32)], random.sample(items, 32)",
    ),
    "a table of numbers": ("table = pd.DataFrame(rng.normal(size=(20_000, 4)))", "table.sample(32)"),
    "a growing buffer": ("memory = list(map(str, range(999)))", "memory.append('new'); random.sample(memory, 4)"),
    "a full buffer": (
        "memory = collections.deque(map(str, range(999)), maxlen=999)",
        "memory.append(str(rng.random())); memory[rng.integers(999)]",
    ),
    "tokens": ("data = np.arange(10**5)", "[data[at : at + 8] for at in torch.randint(10**5 - 8, (4,))]"),
    "labels": ("labels = np.arange(10**5) % 10", "labels[rng.integers(10**5, size=32)]"),
    "features": ("rows = torch.randn(10**5, 20)", "rows[torch.randint(10**5, (32,))]"),
    "images": ("rows = rng.integers(256, size=(10**4, 28, 28), dtype='uint8')", "rows[rng.integers(10**4, size=32)]"),
    "sorted labels": ("labels = np.arange(10**5) // 10**4", "labels[rng.integers(10**5, size=32)]"),
    "a buffer's start": ("rows = np.zeros((10**5, 4)); rows[:99] = 0.5", "rows[rng.integers(99, size=32)]"),
    "an order": ("order = rng.permutation(10**5)", "order[rng.integers(10**5, size=32)]"),
    "keys that are missing": ("schedule = {'9': 1}", "schedule.get(str(rng.random()))"),
    "a stack": ("stack = list(map(str, range(999)))", "stack.append(str(rng.random())); stack.pop()"),
    "settings": ("settings, key = dict.fromkeys(map(str, range(999))), '5'", "settings.get(key)"),
    "timesteps": ("rates = torch.rand(1000)", "rates[torch.randint(1000, (4,))], np.random.choice(10**9)"),
    "augmentations": ("changes = [abs, round, float]", "random.choice(changes), changes[rng.integers(3)]"),
    "the same few": ("names = list(map(str, range(999)))", "[names[at] for at in range(5)]"),
    "a fresh batch": ("key = 'x'", "batch = {'x': torch.randn(4), 'y': str(rng.random())}; batch[key]"),
    "files of its own": ("", "with open(folder / f'{rng.random()}.log', 'w'): pass"),
}


@pytest.mark.parametrize("name", SOUND)
def test_what_holds_nothing_new_does_not_delay_a_jump(tmp_path, name):
    _, iterations = run_until_free(tmp_path, *SOUND[name])
    assert iterations < 30


def test_a_loop_that_picks_from_a_part_of_a_list_jumps_once_it_has_met_that_part(tmp_path):
    scope, _ = run_until_free(tmp_path, DATA, "met.append(names[rng.integers(100)])")
    assert len(set(scope["met"])) == 100


def test_an_expression_is_the_same_once_python_has_specialised_it():
    class Spy:
        def __getitem__(self, index):
            return frames.instruction_of(sys._getframe(1))

    spy = Spy()
    assert len({spy[at] for at in range(1000)}) == 1


JOB = """
    import numpy as np
    items, rng = [(torch.randn(8), at % 3) for at in range(5000)], np.random.default_rng(0)
    items[3281] = torch.randn(8), {label}
    for i in range(10**6):
        step()
        if {test}:
            x, y = zip(*[items[at] for at in rng.integers(5000, size={size})])
            step(torch.stack(x), torch.tensor(y))
"""


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_bad_item_is_found_and_sound_ones_are_jumped_over(tmp_path):
    source = JOB.replace("{test}", "True").replace("{size}", "2")
    long_job(tmp_path, source.format(label=7), "--time-limit", 120).failed("label-out-of-range")
    assert steps_of(long_job(tmp_path, source.format(label=2), "--time-limit", 120).passed())["jumped"] > 900_000


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(("test", "size"), [("i % 1000 == 0", 100), ("rng.random() < 0.1", 16)])
def test_a_bad_item_is_found_where_only_some_steps_pick(tmp_path, test, size):
    long_job(tmp_path, JOB.format(label=7, test=test, size=size), "--time-limit", 200).failed("label-out-of-range")


@pytest.mark.slow
def test_a_job_with_a_replay_buffer_jumps(tmp_path):
    source = """
        import collections, numpy as np
        memory, rng = collections.deque(maxlen=500), np.random.default_rng(0)
        for i in range(10**6):
            memory.append((torch.randn(8), int(rng.integers(2))))
            batch = [memory[at] for at in rng.integers(len(memory), size=32)]
            step(torch.stack([state for state, _ in batch]), torch.tensor([action for _, action in batch]))
    """
    assert steps_of(long_job(tmp_path, source, "--time-limit", 60).passed())["jumped"] > 900_000
