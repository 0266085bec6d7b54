"""`%load_ext cudamedic` in a real kernel, and in IPython's own shell, on a virtual GPU."""

import contextlib
import json
import runpy

import pytest
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager
from product import COMMAND, ENVIRONMENT, ROOT, cudamedic

CHECK = ROOT / "benchmarks/jobs/in_kernel.py"
check = runpy.run_path(str(CHECK))
PYTHON = COMMAND[0]


@contextlib.contextmanager
def kernel(folder):
    """Yields a function that runs a cell, and gives its outputs in their order as pairs of a type and a content."""
    manager = KernelManager(transport="ipc", ip=str(folder / "k"), connection_file=str(folder / "kernel.json"))
    line = [*COMMAND, "emulate", "--gpu", "8GiB", "--", PYTHON, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager._kernel_spec = KernelSpec(argv=line, language="python")
    manager.start_kernel(cwd=folder, env={**ENVIRONMENT, "IPYTHONDIR": str(folder / "ipython")})
    client = manager.client()

    def run(cell):
        messages = []
        client.execute_interactive(cell, timeout=240, output_hook=messages.append, stop_on_error=False)
        return [(message["msg_type"], message["content"]) for message in messages]

    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def shown(outputs, form="text/plain"):
    return "\n".join(content["data"][form] for kind, content in outputs if kind == "display_data")


def raised(outputs):
    return "".join(content["ename"] for kind, content in outputs if kind == "error")


def test_cells_are_diagnosed_under_their_tracebacks(tmp_path_factory):
    with kernel(tmp_path_factory.mktemp("k")) as run:  # a socket's path must be short
        for step in check["STEPS"]:
            outputs = run(step.cell)
            assert check["problems"](step, shown(outputs), raised(outputs)) == [], (step.name, outputs)
            order = [kind for kind, _ in outputs if kind in ("error", "display_data")]
            assert order == sorted(order, reverse=True)


@pytest.mark.slow
def test_errors_that_a_cells_result_does_not_carry_are_diagnosed_too(tmp_path_factory):
    folder = tmp_path_factory.mktemp("k")
    (folder / "train.py").write_text("import torch\ntorch.ones(2).cuda().numpy()\n")
    with kernel(folder) as run:
        run("import torch\nx = torch.ones(3).cuda()\nx.numpy()")
        assert shown(run("%load_ext cudamedic")) == ""  # that error is old news
        assert "at train.py:2" in shown(run("%run train.py"))
        captured = run("%%capture\nx.numpy()  # <script>")
        assert "error[cuda-to-numpy]" in shown(captured)
        assert "# &lt;script&gt;" in shown(captured, "text/html")
        assert "error[cuda-to-numpy]" in shown(run("import asyncio\nawait asyncio.sleep(0)\nx.numpy()"))
        assert shown(run("%cudamedic frre")) == ""
        run("table = torch.nn.Embedding(5, 2).cuda()\nrow = table(torch.tensor([9]).cuda())")
        message = shown(run("row"))  # the assertion is first heard of when the value is shown
        assert "error[index-out-of-range]" in message
        assert "at In[7] line 2" in message


@pytest.mark.slow
def test_the_check_for_real_gpus_passes_on_a_virtual_one(tmp_path):
    done = cudamedic("emulate", "--gpu", "t4", "--", PYTHON, CHECK, env={"IPYTHONDIR": str(tmp_path)})
    assert [step for step in json.loads(done.stdout)["steps"] if step["problems"]] == []
    assert done.returncode == 0
