"""Edits keep the rest of a script as it is; and values are followed through its text."""

import ast
import random
import textwrap

import libcst as cst
import pytest

from cudamedic._core.facts.fix_trace import Expression
from cudamedic._diagnose.edits import edits, gradient_path
from cudamedic._diagnose.edits.code import Script
from cudamedic._diagnose.edits.files import UnpatchableError


def edited(text, make):
    script = Script("train.py", text)
    return edits.edited_texts([make(script.root)])["train.py"]


def called(root, name="f"):
    return root.calls(name)[0]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f()", "f(k=1)"),
        ("f(a)  # why", "f(a, k=1)  # why"),
        ("f(a, k = 2)", "f(a, k = 1)"),
        ("f(a for a in b)", "f((a for a in b), k=1)"),
        ("f(*a, **b)", "f(*a, **b, k=1)"),
        ("f(\n    a,  # first\n)", "f(\n    a,  # first\n    k=1,\n)"),
        ("f(a,\n  b)", "f(a,\n  b,\n  k=1)"),
    ],
)
def test_a_keyword_is_laid_out_like_the_others(before, after):
    assert edited(before, lambda root: edits.set_keyword(called(root), "k", "1")) == after


@pytest.mark.parametrize("seed", range(60))
def test_a_keyword_comes_and_goes_in_any_layout(seed):
    chance = random.Random(seed)

    def gap():
        return chance.choice(["", " ", "\n    ", f"  # c{chance.random()}\n  ", "\n\n"])

    given = ["a", "(b)", "*c", "d=[1,\n2]"][: chance.randint(1, 4)]
    text = f"f({gap()}{','.join(gap() + each for each in given)}{chance.choice([',', ''])}{gap()})\n"
    added = edited(text, lambda root: edits.set_keyword(called(root), "k", "1"))
    assert ast.unparse(ast.parse(added)) == ast.unparse(ast.parse(text))[:-1] + ", k=1)"
    assert added.count("#") == text.count("#")
    dropped = edited(added, lambda root: edits.drop_keyword(called(root), "k"))
    assert ast.dump(ast.parse(dropped)) == ast.dump(ast.parse(text))
    assert dropped.count("#") == text.count("#")


@pytest.mark.parametrize(
    ("value", "after"),
    [("a", "a.cpu()"), ("a + b", "(a + b).cpu()"), ("(a + b)", "(a + b).cpu()"), ("-a[0]", "(-a[0]).cpu()")],
)
def test_a_method_binds_to_the_whole_expression(value, after):
    assert edited(f"f({value})", lambda root: edits.call_on(called(root).arguments[0], "cpu()")) == f"f({after})"


def test_a_block_takes_the_files_indentation_and_line_ends():
    text = "import torch\r\nif a:\r\n\t# test\r\n\tfor x in b:\r\n\t\tf('''\r\n  text''')\r\ng()"
    assert edited(text, lambda root: edits.indent_under(called(root).loops[0], "torch.no_grad()")) == (
        "import torch\r\nif a:\r\n\t# test\r\n\twith torch.no_grad():\r\n"
        "\t\tfor x in b:\r\n\t\t\tf('''\r\n  text''')\r\ng()"
    )


@pytest.mark.parametrize("text", ["a\rf()\r", "a\r\nf()\nb\r\n", "a  \n \n\x0c\nf()  ", "f()\n\n\n"])
def test_odd_line_ends_and_spaces_stay(text):
    assert edited(text, lambda root: edits.set_keyword(called(root), "k", "1")) == text.replace("f()", "f(k=1)")


def test_torch_is_imported_no_sooner_than_it_was():
    head = '"""Doc."""\nimport os\nos.environ["A"] = "1"\n'
    text = f"{head}from torch import nn\nf()\n"
    after = edited(text, lambda root: edits.insert_before(called(root), "torch.cuda.set_device(1)"))
    assert after == f"{head}import torch\nfrom torch import nn\ntorch.cuda.set_device(1)\nf()\n"


def test_an_import_goes_below_the_docstring_and_the_future():
    head = '"""Doc."""\nfrom __future__ import annotations\n'
    after = edited(f"{head}f()\n", lambda root: edits.insert_after(called(root), "torch.cuda.set_device(1)"))
    assert after == f"{head}import torch\nf()\ntorch.cuda.set_device(1)\n"


def test_a_statement_goes_next_to_its_neighbour_in_a_one_line_block():
    after = edited("for x in b: g(); f(x)\n", lambda root: edits.insert_before(called(root), "x = x.cuda()"))
    assert ast.unparse(ast.parse(after)) == "for x in b:\n    g()\n    x = x.cuda()\n    f(x)"


def test_only_one_statement_of_a_line_is_removed():
    assert edited("# a\ng(); f(); h()  # b\n", lambda root: edits.remove(called(root))) == "# a\ng()\nh()  # b\n"


def test_a_script_that_does_not_parse_is_named():
    with pytest.raises(UnpatchableError, match=r"train\.py does not parse"):
        Script("train.py", "def f(:")


class Job:
    def __init__(self, text):
        self.root = Script("train.py", textwrap.dedent(text)).root
        self.calls = self.root.calls


@pytest.mark.parametrize(
    "text",
    [
        "(loss + f(x)).backward()",
        "p = f(x) * 2\nloss += p\nscaler.scale(loss).backward()",
        "a, b = f(x), 1\na.backward()",
        "parts.append(f(x))\nsum(part for part in parts).backward()",
        "def g():\n  return 1, f(x)\na, b = g()\nb.backward()",
        "def forward(self):\n  return torch.tensor(f(x))\ntrainer.fit()",
        "p = f(x)\np = p + 1\np.backward()",
        "p = f(x)\nif a:\n  p = 0\np.backward()",
    ],
)
def test_a_value_is_followed_into_the_loss(text):
    job = Job(text)
    assert len(gradient_path.backward_passes(job, called(job.root))) == 1


@pytest.mark.parametrize(
    "text",
    [
        "print(f(x))\nloss.backward()",
        "costs[f(x)].sum().backward()",
        "(loss * (f(x) > 0)).backward()",
        "(loss / f(x).shape[0]).backward()",
        "loss.backward()\nloss = f(loss)",
        "a, b = f(x), 1\nb.backward()",
        "def g():\n  return 1, f(x)\na, b = g()\na.backward()",
        "def training_step(self):\n  return {'loss': loss, 'accuracy': f(x)}\ntrainer.fit()",
        "def forward(self):\n  return f(x)",
        "p = f(x)\nfor x in b:\n  p = model(x)\n  p.backward()",
        "p = f(x)\nloss(p=1).p.backward()",
    ],
)
def test_a_value_that_only_passes_by_the_loss_is_not(text):
    job = Job(text)
    assert gradient_path.backward_passes(job, called(job.root)) == []


def test_columns_are_counted_in_bytes_as_python_counts_them():
    text = "é = 'ü'; f(é)\n"
    node = ast.parse(text).body[1].value
    record = Expression(0, "train.py", (1, node.col_offset, 1, node.end_col_offset), 7, 0, ())
    assert [call.count for call in Script("train.py", text, [record]).root.find(cst.Call)] == [7]
