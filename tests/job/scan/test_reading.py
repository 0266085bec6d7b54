"""Every sample that a real run may meet is read: by the job, or else by workers of ours."""

import os

import pytest
from data_jobs import data_job, indices
from long_jobs import long_job

SLOW_STEPS = "seconds=0.01"  # so that the job cannot read its data in time
LIMIT = "--time-limit", 30


def read(done):
    return [(each["samples_read"], each["samples"]) for each in done.report["coverage"]["datasets"]]


def test_a_fault_at_the_end_of_a_pass_that_is_too_long_is_met_at_once(tmp_path):
    source = f"train(DataLoader(Data(40_000, {{39_000: labelled(4), 5: labelled(-100)}}), 4), {SLOW_STEPS})"
    done = data_job(tmp_path, source, *LIMIT)
    done.failed("label-out-of-range", says=["sample 39,000", "in batch 9,751 of 10,000"])
    assert done.report["coverage"]["optimizer_steps"] < 1000


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_fault_beyond_the_step_at_which_the_job_stops_is_none(tmp_path):
    source = f"train(DataLoader(Data(40_000, {{39_000: labelled(4)}}), 4), steps=5000, {SLOW_STEPS})"
    assert data_job(tmp_path, source, "--time-limit", 15).report["findings"] == []


@pytest.mark.slow
def test_a_pass_that_has_been_scanned_is_jumped_over(tmp_path):
    source = f"""
        torch.empty(400_000_000).cuda()  # it counts as seconds of work, so replay begins at once
        train(DataLoader(Data(40_002), 4, shuffle=True), {SLOW_STEPS})
        print("done")
    """
    done = data_job(tmp_path, source, "--time-limit", 60).passed()
    assert (read(done), done.printed) == ([(40_002, 40_002)], ["done"])
    assert (done.report["coverage"]["steps"]["total"], done.report["coverage"]["steps"]["jumped"] > 5000) == (
        10_001,
        True,
    )


@pytest.mark.slow
def test_a_stream_is_read_ahead(tmp_path):
    source = f"""
        class Stream(IterableDataset):
            def __iter__(self):
                return ((torch.zeros(8), 4 if index == 39_000 else index % 4) for index in range(40_000))
        train(DataLoader(Stream(), 4), {SLOW_STEPS})
    """
    data_job(tmp_path, source, *LIMIT).failed("label-out-of-range", says=["sample 39,000"])


@pytest.mark.slow
def test_an_endless_stream_is_sampled(tmp_path):
    source = """
        class Stream(IterableDataset):
            def __iter__(self):
                while True:
                    yield torch.randn(8), 1
        train(DataLoader(Stream(), 4), steps=10**6)
    """
    assert "its stream has no end" in data_job(tmp_path, source, "--time-limit", 60).passed().not_checked


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
def test_a_slow_dataset_is_read_on_all_cores_once_and_leaves_no_cache_behind(tmp_path):
    source = """
        os.mkdir("cache")
        lines = open("train.py", "rb", buffering=0)
        class Caching(Data):
            def __getitem__(self, index):
                lines.seek(index)
                sample = super().__getitem__(index)
                assert lines.tell() == index  # each worker has a position of its own
                with open(f"cache/{index}", "a") as file:
                    print(os.getpid(), file=file)
                return torch.full((8,), float(index)), sample[1]
        order = []
        for x, y in DataLoader(Caching(1000, seconds=0.004), 4):
            order += x[:, 0].tolist()
            step(x, y)
        readers = [open(f"cache/{index}").read().split() for index in range(4, 1000)]
        print(order == list(range(1000)), max(map(len, readers)), len({pid for pid, in readers}) > 2)
    """
    assert data_job(tmp_path, source).passed().printed == ["True 1 True"]
    assert os.listdir(tmp_path) == ["train.py"]


def test_a_sample_that_the_job_is_unlikely_to_meet_is_a_warning(tmp_path):
    source = "train(DataLoader(Data(4000, {1234: labelled(4)}), 4, shuffle=True), steps=19)"
    done = data_job(tmp_path, source)
    assert indices(done.warned("label-out-of-range", says=["about 1 in 50"])) == [1234]
    assert read(done) == [(4000, 4000)]


def test_a_sample_that_drop_last_has_hidden_is_an_error(tmp_path):
    source = """
        data = Data(203)
        order = lambda: DataLoader(data, 8, shuffle=True, drop_last=True, generator=torch.Generator().manual_seed(1))
        seen = {index for key in order()._get_iterator()._sampler_iter for index in key}
        data.odd[min(set(range(203)) - seen)] = lambda: 1 / 0
        train(order())
    """
    data_job(tmp_path, source).failed("bad-sample", says=["ZeroDivisionError", "the rehearsed order missed"])


def test_samples_that_no_sampler_gives_are_no_fault(tmp_path):
    source = """
        from torch.utils.data import SubsetRandomSampler, WeightedRandomSampler
        data = Data(103, {102: labelled(4)})
        train(DataLoader(data, 4, drop_last=True))
        train(DataLoader(data, 4, sampler=SubsetRandomSampler(range(90))), steps=3)
        train(DataLoader(data, 4, sampler=WeightedRandomSampler([1] * 102 + [0], 100)))
    """
    data_job(tmp_path, source).passed()


def test_a_dataset_on_the_gpu_is_read_in_a_second_rehearsal(tmp_path):
    source = """
        labels = torch.randint(4, (400,))
        labels[124] = 4
        train(DataLoader(TensorDataset(torch.randn(400, 8).cuda(), labels.cuda()), 4, shuffle=True), steps=12)
    """
    data_job(tmp_path, source).warned("label-out-of-range", says=["about 13%", "sample 124"])


def test_shards_of_one_size_are_each_read(tmp_path):
    source = """
        for shard in range(3):
            train(DataLoader(TensorDataset(torch.randn(40, 8), torch.randint(4, (40,))), 4, shuffle=True), steps=4)
    """
    assert read(data_job(tmp_path, source).passed()) == [(120, 120)]


def test_the_shares_of_pretended_ranks_are_read(tmp_path):
    source = """
        torch.distributed.init_process_group("nccl")
        data = Data(400, {201: labelled(4)})
        train(DataLoader(data, 4, sampler=torch.utils.data.DistributedSampler(data, shuffle=False)))
    """
    data_job(tmp_path, source, "--world-size", 4).failed("label-out-of-range", says=["sample 201"])


@pytest.mark.slow
@pytest.mark.exhaustive
def test_data_that_cannot_be_read_in_time_are_inconclusive(tmp_path):
    source = "train(DataLoader(Data(10**5, seconds=0.01), 4, shuffle=True), steps=3)"
    done = data_job(tmp_path, source, "--time-limit", 20).inconclusive("of the 100,000 samples")
    assert "the rest would take about" in done.report["summary"]


def test_a_batch_of_large_samples_that_is_possible_but_unlikely_is_a_warning(tmp_path):
    source = """
        graphs = [torch.zeros(60 if index in (5, 700) else 1 + index % 2, 8) for index in range(1000)]
        for x in DataLoader(graphs, 10, shuffle=True, collate_fn=torch.cat):
            held = torch.empty(len(x), 1 << 25, device="cuda")  # 128 MiB for each node
            step(x, torch.zeros(len(x), dtype=torch.long))
            del held
    """
    finding = data_job(tmp_path, source).warned("oom-huge-allocation", says=["several large samples"])
    assert 60 < int(finding["evidence"][0].rpartition("1 in ")[2]) < 220  # the two share a batch in 9 of 999 orders


def test_a_pass_that_is_all_but_endless_is_read_ahead_only_until_it_has_met_the_dataset(tmp_path):
    source = """
        import resource
        samples = data(5000)
        samples.tensors[1][4321] = {label}
        sampler = torch.utils.data.RandomSampler(samples, replacement=True, num_samples=10**10)
        batches = iter(DataLoader(samples, 2, sampler=sampler))
        for i in range(10**6):
            time.sleep(0.005)
            step(*next(batches))
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 3 << 20)
    """
    long_job(tmp_path, source.format(label=7), "--time-limit", 120).failed("label-out-of-range")
    assert long_job(tmp_path, source.format(label=1), "--time-limit", 120).passed().printed == ["True"]
