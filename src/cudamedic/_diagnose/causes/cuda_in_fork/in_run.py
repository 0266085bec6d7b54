from ...._core import wording
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from . import CAUSE


def rule(run: Run) -> Finding | None:
    failure = run.failure
    signs = ("Cannot re-initialize CUDA in forked subprocess", "CUDA error: initialization error")
    if failure is None or not any(sign in failure.message for sign in signs):
        return None
    place, loader = failure.place, failure.loader
    evidence = ("the parent had started CUDA before it forked, and a child cannot inherit that",)
    if loader is None or not loader.workers:
        fix = Fix(
            "start the processes afresh, under `if __name__ == '__main__':`", 'multiprocessing.get_context("spawn")'
        )
        origin = wording.first_line([line.file for line in failure.context.stack], r"\b(Process|Pool\w*)\(")
        return Finding(CAUSE.id, "a forked process uses CUDA", place, origin, evidence, (fix,))
    headline = f"the DataLoader's {wording.counted(loader.workers, 'worker')} cannot use CUDA, and its samples do"
    fixes = (
        Fix(
            "keep the dataset and `collate_fn` on the CPU, and move each batch in the loop", "batch = batch.to(device)"
        ),
        Fix("or, if the data is to stay on the GPU, load it in the main process", "num_workers=0"),
    )
    made = [f"the DataLoader is made at {wording.at(loader.place)}"] if loader.place else []
    return Finding(CAUSE.id, headline, place, loader.data_origin or loader.place, (*evidence, *made), fixes)
