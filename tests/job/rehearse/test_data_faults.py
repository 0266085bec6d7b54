"""Faults of shapes, loaders, checkpoints and labels."""

import pytest
from product import rehearse


def test_a_linear_layer_that_does_not_fit_the_features(tmp_path):
    source = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.conv = nn.Conv2d(3, 4, 3)
                self.fc = nn.Linear(4 * 8 * 8, 10)

            def forward(self, x):
                return self.fc(self.conv(x).flatten(1))

        Net().cuda()(torch.randn(2, 3, 8, 8).cuda())
    """
    rehearse(tmp_path, source).failed(
        "shape-mismatch", at="return self.fc", origin="self.fc = ", says=["`fc` takes 256"], fix=["in_features=144"]
    )


def test_a_batch_size_that_is_taken_for_granted(tmp_path):
    source = """
        rnn = nn.GRU(4, 8, batch_first=True).cuda()
        for (x,) in DataLoader(TensorDataset(torch.randn(21, 5, 4)), batch_size=8):
            rnn(x.cuda(), torch.zeros(1, 8, 8).cuda())[0].sum().backward()
    """
    rehearse(tmp_path, source).failed("shape-mismatch", says=["last batch has 5 samples"], fix=["x.size(0)"])


def test_a_last_batch_of_one_meets_batch_norm(tmp_path):
    source = """
        model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8)).cuda()
        loader = DataLoader(TensorDataset(torch.randn(33, 4)), batch_size=16)
        for (x,) in loader:
            model(x.cuda()).sum().backward()
    """
    rehearse(tmp_path, source).failed(
        "batchnorm-single-sample", origin="loader = ", says=["`model.1`", "33 samples"], fix=["drop_last=True"]
    )


def test_a_conversion_to_numpy_that_is_hidden(tmp_path):
    source = """
        import numpy as np
        scores = nn.Linear(4, 2).cuda()(torch.randn(3, 4).cuda())
        np.asarray(scores)
    """
    rehearse(tmp_path, source).failed(
        "cuda-to-numpy", origin="scores = ", says=["`scores`", "hidden"], fix=["scores.detach().cpu()"]
    )


def test_a_dataset_on_the_gpu_in_forked_workers(tmp_path):
    source = """
        features = torch.randn(8, 4).cuda()
        for batch in DataLoader(TensorDataset(features), batch_size=2, num_workers=1):
            pass
    """
    rehearse(tmp_path, source).failed("cuda-in-fork", at="for batch", origin="features = ", fix=["on the CPU"])


def test_a_dataset_on_the_gpu_is_pinned(tmp_path):
    source = """
        loader = DataLoader(TensorDataset(torch.randn(8, 4).cuda()), batch_size=2, pin_memory=True)
        next(iter(loader))
    """
    rehearse(tmp_path, source).failed("pin-cuda-tensor", origin="loader = ", fix=["pin_memory=False"])


def test_a_checkpoint_from_a_gpu_that_is_absent(tmp_path):
    source = """
        from unittest import mock
        with mock.patch("torch.serialization.location_tag", return_value="cuda:3"):
            torch.save(torch.ones(2), "old.pt")
        torch.load("old.pt")
    """
    rehearse(tmp_path, source).failed("checkpoint-device", at="torch.load", says=["`cuda:3`"], fix=["map_location"])


def test_a_checkpoint_saved_through_data_parallel(tmp_path):
    source = """
        make = lambda: nn.Sequential(*(nn.Linear(2, 2) for _ in range(300))).cuda()
        torch.save(nn.DataParallel(make()).state_dict(), "net.pt")
        make().load_state_dict(torch.load("net.pt"))
    """
    rehearse(tmp_path, source).failed("checkpoint-mismatch", origin="torch.save", fix=['removeprefix("module.")'])


@pytest.mark.slow
def test_a_checkpoint_with_another_head(tmp_path):
    source = """
        make = lambda classes: nn.ModuleDict({"body": nn.Linear(2, 2), "head": nn.Linear(2, classes)}).cuda()
        make(5).load_state_dict(make(1000).state_dict())
    """
    rehearse(tmp_path, source).failed("checkpoint-mismatch", says=["`head` has another size", "[1000, 2]"])


LONG_LOADER = """
labels = torch.randint(5, (400_000,))
labels[[7, 90_001]] = 255
labels[123_456] = {label}
data = torch.utils.data.Subset(TensorDataset(torch.randn(400_000, 4), labels), range(1, 300_000))
model = nn.Linear(4, 5).cuda()
for x, y in DataLoader(data, batch_size=512, shuffle=True):
    y[y == 255] = -100
    F.cross_entropy(model(x.cuda()), y.cuda()).backward()
"""


def test_a_bad_label_deep_in_a_loader_is_reached_and_named(tmp_path):
    rehearse(tmp_path, LONG_LOADER.format(label=5)).failed("label-out-of-range", says=["label 5", "sample 123,456"])


def test_labels_that_the_job_maps_or_leaves_out_are_no_fault(tmp_path):
    source = LONG_LOADER.format(label=4).replace("labels[[7,", "labels[350_000] = 9\nlabels[[7,")
    [dataset] = rehearse(tmp_path, source).passed().report["coverage"]["datasets"]
    assert (dataset["samples_read"], dataset["samples"]) == (299_999, 299_999)


def test_a_bad_label_deep_in_a_sliced_tensor(tmp_path):
    source = """
        features, labels = torch.randn(400_000, 4), torch.randint(5, (400_000,))
        labels[234_567] = 6
        model = nn.Linear(4, 5).cuda()
        for start in range(0, 400_000, 256):
            torch.zeros(1 << 21).cuda()  # it counts as much work, so replay begins soon
            x, y = features[start : start + 256].cuda(), labels[start : start + 256].cuda()
            F.cross_entropy(model(x), y).backward()
    """
    assert rehearse(tmp_path, source).failed("label-out-of-range", says=["label 6"])["confidence"] == "proven"


def test_a_slice_that_runs_past_the_end_is_not_taken_for_a_loss(tmp_path):
    source = """
        queue = torch.zeros(100, 4).cuda()
        queue[96:104] = torch.ones(8, 4).cuda()
    """
    rehearse(tmp_path, source).failed("shape-mismatch", says=["does not fit the slice"], fix=["past the end"])
