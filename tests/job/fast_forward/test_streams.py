"""A loop does not jump before what feeds it has given all that it holds, in the user's code or in a library's."""

import textwrap

import pytest
from long_jobs import long_job, steps_of
from product import write

from cudamedic._job.fast_forward.jump.picks import Picks
from cudamedic._job.fast_forward.jump.streams import Streams
from cudamedic._job.probe.loops.hook_calls import HOOKS
from cudamedic._job.probe.loops.hooks import Hooks
from cudamedic._job.probe.loops.rewrite import compile_rewritten
from cudamedic._job.probe.work_meter import Meter

LIBRARY = """
import numpy as np, torch
def collate(batch):
    return [label for _, label in batch]
class Base:
    def fetch(self, positions):
        return collate([self.store.items[at] for at in positions])
class Sampler(Base):
    def __init__(self, items, seed):
        self.store, self.__rng = type("Store", (), {})(), np.random.default_rng(seed)
        self.store.items = items
    def by_generator(self):
        return super().fetch(self.__rng.integers(len(self.store.items), size=2))
    def by_torch(self):
        return self.fetch(torch.randint(len(self.store.items), (2,)))
    def size(self):
        return min(32, 1 + int(self.__rng.integers(30_000)))
def read(folder, number):
    with open(f"{folder}/one{number}.txt") as file:
        return [int(file.read())]
def endless(items, seed):
    rng = np.random.default_rng(seed)
    while True:
        yield items[rng.integers(len(items))][1]
def once(items):
    at = 0
    while at < len(items):
        yield items[at][1]
        at += 1
"""
DATA = """
import csv, itertools, pickle, sqlite3
import numpy as np, pandas as pd, torch
rng, _ = np.random.default_rng(seed), torch.manual_seed(seed)
labels = [7 if at == 283 else at % 3 for at in range(300)]
items, sampler = (pairs := [(0.5, label) for label in labels]), feeds.Sampler(pairs, seed)
def lines(name, values):
    (folder / name).write_text("".join(f"{each}\\n" for each in values))
lines("all.txt", labels)
for shard in range(3):
    lines(f"{shard}.txt", part := labels[100 * shard : 100 * shard + 100])
    (folder / f"{shard}.pkl").write_bytes(pickle.dumps(part))
for at in range(30):
    lines(f"one{at}.txt", [labels[270 + at]])
"""


@pytest.fixture
def run_until_free(tmp_path, monkeypatch):
    """Gives the job's variables once four iterations in a row have met no obstacle, and their number."""
    library = tmp_path / "site-packages" / "feeds.py"
    write(library, LIBRARY, "")

    def run(setup, body, seed=0):
        hooks, feeds = Hooks(Meter(), swallowed=None), type(pytest)("feeds")
        monkeypatch.setattr(f"builtins.{HOOKS}", hooks, raising=False)
        exec(compile(library.read_text(), str(library), "exec", dont_inherit=True), vars(feeds))
        scope, file = {"feeds": feeds, "folder": tmp_path, "met": [], "seed": seed}, tmp_path / "train.py"
        file.write_text(source := DATA + textwrap.dedent(setup))
        exec(compile_rewritten(source, str(file)), scope)
        picks, streams, iteration, quiet = Picks(hooks), Streams(), compile_rewritten(body, str(file)), 0
        picks.watch()
        picks._began += 1  # the files are older than the loop
        try:
            for count in range(1, 20_000):
                exec(iteration, scope)
                feeding = [scope["stream"]] if "stream" in scope else []
                unmet = streams.obstacle(feeding, count, is_announced=False, has_loader=False)
                quiet = 0 if picks.obstacle(is_announced=False, fewest_picks=0) or unmet else quiet + 1
                if quiet == 4:
                    return scope, count
        finally:
            picks.stop()
        pytest.fail("it would never jump")

    return run


@pytest.mark.parametrize(
    "pick",
    [
        "sampler.by_generator()",
        "sampler.by_torch()",
        "sampler.fetch(rng.integers(300, size=2))",
        "feeds.read(folder, rng.integers(30))",
    ],
)
def test_what_a_library_picks_is_met(run_until_free, pick):
    for seed in range(3):
        assert 7 in run_until_free("", f"met += {pick}", seed)[0]["met"], seed


def endless(*lines):
    return "def generate():\n    while True:\n" + "".join(f"        {line}\n" for line in lines) + "stream = generate()"


STREAMS = {
    "a cycle": "stream = itertools.cycle(labels)",
    "a library's picks": "stream = feeds.endless(items, seed)",
    "a wrapped cycle": "stream = map(int, itertools.cycle(labels))",
    "a chain": "stream = itertools.chain.from_iterable(itertools.repeat(labels))",
    "a database": "rows = sqlite3.connect(':memory:')\n"
    + endless("for (label,) in rows.execute('select value from json_each(?)', [str(labels)]): yield label"),
    "a list": endless("for label in labels: yield label"),
    "two lists": endless("yield from labels[:100]", "yield from labels[100:]"),
    "a dict": endless("for _, label in dict(enumerate(labels)).items(): yield label"),
    "a cycle within": endless("for label in itertools.cycle(labels): yield label"),
    "an array, by slices": endless("array = np.array(labels)", "for at in range(300): yield array[at : at + 1][0]"),
    "a file": endless("yield from open(folder / 'all.txt')"),
    "a table's file": endless("for row in csv.reader(open(folder / 'all.txt')): yield row[0]"),
    "files": endless("for shard in range(3):", "    with open(folder / f'{shard}.txt') as file: yield from file"),
    "pickles": endless("for shard in range(3): yield from pickle.loads((folder / f'{shard}.pkl').read_bytes())"),
    "a table": endless("for row in pd.DataFrame(dict(label=labels)).itertuples(): yield row.label"),
    "a library's iterator": endless("yield from feeds.once(items)"),
}


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_gives_its_one_odd_item_before_a_jump(run_until_free, name):
    assert 7 in run_until_free(STREAMS[name], "met.append(int(next(stream)))")[0]["met"]


def test_an_open_file_is_read_to_its_end(run_until_free):
    setup = "lines('long.txt', labels[:99] * 90 + [7]); stream = open(folder / 'long.txt')"
    scope, _ = run_until_free(setup, "met.append(stream.readline() or stream.seek(0))")
    scope["stream"].close()
    assert "7\n" in scope["met"]


@pytest.mark.parametrize(
    ("setup", "body", "most"),
    [
        (endless("yield rng.random()"), "next(stream)", 10),
        (endless("yield from [1, 2, 3]"), "next(stream)", 10),
        (endless("yield from labels") + "; next(stream)", "pass", 20),
        (endless("yield from labels"), "stream = generate(); next(stream)", 10),
        ("stream = feeds.endless(items[:200] * 500, seed)", "next(stream)", 1000),
        ("sampler.store.items = items[:200] * 500", "sampler.by_generator()", 30),
    ],
    ids=["no data", "a few", "one that rests", "one for each step", "like items", "like items of a sampler"],
)
def test_what_holds_nothing_new_hardly_delays_a_jump(run_until_free, setup, body, most):
    assert run_until_free(setup, body)[1] < most


JOB = """
    import itertools, sys
    sys.path.append({library!r})
    import feeds
    items = [(0.5, at % 3) for at in range(6000)]
    items[5281] = 0.5, {label}
    sampler, stream = feeds.Sampler(items, 0), itertools.cycle(items)
    for i in range(10**6):
        labels = {labels}
        step(torch.randn(len(labels), 8), torch.tensor(labels))
"""


def fed_job(folder, labels, label):
    write(folder / "site-packages" / "feeds.py", LIBRARY, "")
    source = JOB.format(library=str(folder / "site-packages"), labels=labels, label=label)
    return long_job(folder, source, "--time-limit", 120)


@pytest.mark.parametrize(
    "labels",
    ["[next(stream)[1]] * 2", pytest.param("sampler.by_generator()", marks=[pytest.mark.slow, pytest.mark.exhaustive])],
)
def test_a_bad_item_is_found_and_sound_ones_are_jumped_over(tmp_path, labels):
    fed_job(tmp_path, labels, 7).failed("label-out-of-range")
    assert steps_of(fed_job(tmp_path, labels, 2).passed())["jumped"] > 900_000


@pytest.mark.slow
def test_a_generator_over_a_loader_that_has_been_read_jumps_in_its_first_pass(tmp_path):
    source = """
        def batches():
            while True:
                yield from DataLoader(data(100_000), 2, shuffle=True)
        stream = batches()
        for i in range(10**6):
            step(*next(stream))
    """
    assert steps_of(long_job(tmp_path, source, "--time-limit", 120).passed())["replayed"] < 50_000


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_loop_that_another_process_feeds_does_not_jump(tmp_path):
    source = """
        import multiprocessing
        queue = multiprocessing.Queue(64)
        def fill():
            for at in range(10**6):
                queue.put(7 if at == 6000 else 1)
        multiprocessing.Process(target=fill, daemon=True).start()
        for i in range(10**6):
            step(torch.randn(2, 8), torch.tensor([queue.get()] * 2))
    """
    long_job(tmp_path, source, "--time-limit", 120).failed("label-out-of-range")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_rare_size_from_a_librarys_own_generator_is_met(tmp_path):
    fed_job(tmp_path, "[1] * sampler.size()", 2).failed("batchnorm-single-sample")
