"""Patches can be undone in any order, and an error is known to be the original's or ours."""

import random
from types import SimpleNamespace

import pytest

from cudamedic._core import patching
from cudamedic._core.tracebacks import entries


def test_subscribers_leave_in_any_order_and_the_last_restores_the_original():
    rng = random.Random(0)
    for _ in range(50):
        owner = SimpleNamespace(call=str)
        hook = patching.Hook(owner, "call")
        undos = {letter: hook.around(lambda call, text, letter=letter: letter + call(text)) for letter in "abcd"}
        patched = owner.call
        for letter in rng.sample(list(undos), 4):
            assert (owner.call, owner.call(".")) == (patched, "".join(reversed(undos)) + ".")
            undos.pop(letter)()
        assert owner.call is str


def test_undoing_spares_a_later_patch_and_falls_silent_beneath_it():
    owner, heard = SimpleNamespace(call=abs), []
    undo = patching.before(owner, "call", heard.append)
    patching.replace(owner, "call", lambda call, number: call(number) + 1)
    undo()
    assert (owner.call(-2), heard) == (3, [])


def test_an_inherited_method_is_inherited_again():
    class Child(list):
        pass

    patching.replace(Child, "append", lambda *_: None)()
    assert "append" not in vars(Child)


@pytest.mark.parametrize(
    ("replacement", "is_the_jobs"),
    [(lambda call, *args, **kwargs: call(*args, **kwargs), True), (lambda call, *args, **kwargs: args[7], False)],
)
def test_whose_error_it_is(replacement, is_the_jobs):
    owner = SimpleNamespace(call=lambda size: size)
    patching.replace(owner, "call", replacement)
    with pytest.raises((TypeError, IndexError)) as raised:
        owner.call(sise=8)
    assert patching.relays_errors(entries(raised.value)[-1].tb_frame) == is_the_jobs
