"""nan in figures that are not named loss."""

import pytest


def run(line, *values):
    return "".join(f"{line.format(value, step=step)}\n" for step, value in enumerate(values))


@pytest.mark.parametrize(
    ("log", "label"),
    [
        (run("epoch {step} mse={}", 0.3, "nan"), "mse"),
        (run("epoch {step} mse={}", "nan", "nan"), "mse"),
        (run("| epoch {step} | lr 20.00 | ppl {} |", 310.2, "inf", "inf"), "ppl"),
        (run("{{'step': {step}, 'train/nll': {}, 'acc': 0.1}}", 2.3, "nan", "nan"), "train/nll"),
        (run("Iter {step}: Cost: tensor({}, device='cuda:0')", 1.5, "nan"), "cost"),
        (run("[{step}/99] errD: {0} errG: {0}", 1.2, "NaN", "NaN", "NaN"), "errd"),
        (run("step {step} L={}", *[0.5] * 20_000, *["nan"] * 20_000), "l"),
        (run("{step}/900 [00:01<09:00, 2.1it/s]G: {0} | D: {0} | GP: 10.0 | SSL: {0}", *["nan"] * 3), "g"),
        (run("Epoch {step}: Train_rf {}   Val_rf 4.7e-01", 0.4, "nan", "nan", "nan"), "train_rf"),
    ],
    ids=range(9),
)
def test_a_figure_that_stays_nan_is_a_likely_divergence(report, log, label):
    (finding,) = report(log).findings
    assert (finding.cause, finding.confidence) == ("non-finite", "likely")
    assert f"`{label}` becomes" in finding.headline


@pytest.mark.parametrize(
    "log",
    [
        run("mse={}", 0.3, "nan", "nan", 0.2),
        run("loss=0.4 kl={}", 0.3, "nan", "nan", "nan"),
        run("step 1 mse=0.4 sharpe={}", 0.3, "nan", "nan", "nan"),
        run("train mse={}\nval_loss=0.3", 0.3, "nan", "nan"),
        run("val_mse={0} best_mse={0} val mae: {0}", 0.3, "nan", "nan", "nan"),
        run("epoch 1 precision={0} mAP={0} ep_rew_mean={0} pearson: {0}", 0.3, "nan", "nan", "nan"),
        run("step 1 threshold={}", "nan", "nan", "nan"),
        run("step 1 spread={}", 0.3, "nan", "nan"),
        run("bus: {0}, tram: {0}, rider: {0}", 0.3, "nan", "nan", "nan"),
        run("ppl={}", "inf", "inf", "inf"),
        "Namespace(cost=nan, limit=inf)",
    ],
    ids=range(11),
)
def test_a_metric_or_a_setting_that_is_nan_is_no_fault(report, log):
    assert report(log).verdict == "pass"
