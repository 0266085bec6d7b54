"""Finds the pointers among a launch's arguments. CUDA passes neither their number nor their sizes.

A C++ kernel's mangled name gives their types, and so shows which pointers are const. Otherwise more is read than was
passed, which is why memory is read through /proc, where a bad address is an error and not a crash.
"""

import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from ... import private_torch

_WORD_BYTES = 8
_MAX_ARGUMENT_BYTES = 4096  # CUDA's limit for all the arguments of a kernel, before 12.1
_MAX_UNTYPED_ARGUMENTS = 64
_NUMBER = re.compile(r"((un)?signed |long )*(bool|char|short|int|long|float|double|__half|c10::Half|c10::BFloat16)")


@dataclass(frozen=True)
class Launch:
    name: str
    writable: tuple[int, ...]
    """Arguments that are, or may be, pointers that are not const."""
    nearby: tuple[int, ...]
    """The words of its structs, or of the caller's stack. Some belong to other calls."""


def read(symbol: str, arguments_address: int, stack_address: int) -> Launch:
    name, types = _signature(symbol)
    if not arguments_address:  # a library's routine, whose pointers come late enough to be passed on the stack
        return Launch(name, (), _words(stack_address, _MAX_ARGUMENT_BYTES))
    addresses = _words(arguments_address, _WORD_BYTES * (_MAX_UNTYPED_ARGUMENTS if types is None else len(types)))
    writable: list[int] = []
    nearby: list[int] = []
    for index, address in enumerate(addresses):
        kind = "*" if types is None else types[index]
        if kind.endswith("*"):
            if not (words := _words(address, _WORD_BYTES)):
                break  # the array has ended
            writable += () if kind.endswith("const*") else words
        elif not _NUMBER.fullmatch(kind):
            gaps = [other - address for other in addresses if other > address]
            nearby += _words(address, min([_MAX_ARGUMENT_BYTES, *gaps]))
    return Launch(name, tuple(writable), tuple(nearby))


def _words(address: int, size_bytes: int) -> tuple[int, ...]:
    try:
        with open("/proc/self/mem", "rb", buffering=0) as memory:
            data = os.pread(memory.fileno(), size_bytes, address)
    except (OSError, OverflowError):
        return ()
    return tuple(memoryview(data[: len(data) - len(data) % _WORD_BYTES]).cast("Q"))


@functools.cache
def _signature(symbol: str) -> tuple[str, tuple[str, ...] | None]:
    """The kernel's bare name, and its parameters' types where the symbol has them."""
    text = private_torch.demangle(symbol) if symbol.startswith("_Z") else symbol
    text = text.replace("(anonymous namespace)::", "").replace(" restrict", "")
    if not text.endswith(")"):
        return symbol, None
    outer = "".join(_outside_brackets(text, "<{", ">}"))
    name, _, parameters = outer.partition("(")
    types = "".join(_outside_brackets(parameters[:-1], "(", ")")).split(", ")
    return name.removeprefix("void "), tuple(filter(None, types))


def _outside_brackets(text: str, opening: str, closing: str) -> Iterator[str]:
    depth = 0
    for character in text:
        depth += character in opening
        if not depth:
            yield character
        depth -= character in closing
