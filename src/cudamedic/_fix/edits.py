"""Small changes to a script's syntax tree. Whatever they do not name stays as it is, comments and layout included."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import libcst as cst

from .code import Code, Script

_HOLE = "__hole__"
_NO_SPACE = cst.SimpleWhitespace("")
_TAKES_METHOD = (cst.Name, cst.Attribute, cst.Call, cst.Subscript)
_MODULES_USED = re.compile(r"(?<![\w.])(torch|os)\.")


@dataclass(frozen=True)
class Edit:
    code: Code
    change: Callable[[Any], Any] = lambda node: node  # gets the node with the edits within it made
    before: str = ""  # a statement
    after: str = ""
    words: str = ""  # the code that `change` adds


@dataclass(frozen=True)
class Candidate:
    """One way to mend a fault, which a rehearsal has yet to confirm."""

    description: str
    edits: Sequence[Edit]
    changes_results: bool = False
    # Set where a difference in the values would show that the patch is wrong, not merely that it must be marked.
    must_keep_results: bool = False


def replace(code: Code, template: str) -> Edit:
    """`{}` in the template stands for the expression itself."""

    def change(node: Any) -> Any:
        needs_parentheses = "{}." in template and not isinstance(node, _TAKES_METHOD) and not node.lpar
        is_bare_tuple = isinstance(node, cst.Tuple) and not node.lpar
        if needs_parentheses or is_bare_tuple:
            node = node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
        return cst.parse_expression(template.replace("{}", _HOLE)).visit(_Filler(node))

    return Edit(code, change, words=template)


def call_on(code: Code, call: str) -> Edit:
    """`x` becomes `x.call`."""
    return replace(code, "{}." + call)


def without_call(call: Code) -> Edit:
    """`x.method(...)` becomes `x`."""
    return Edit(call, lambda node: _in_parentheses_of(node, node.func.value))


def only_argument(call: Code) -> Edit:
    """`function(x)` becomes `x`."""
    return Edit(call, lambda node: _in_parentheses_of(node, node.args[0].value))


def _in_parentheses_of(outer: Any, inner: Any) -> Any:
    return inner.with_changes(lpar=[*outer.lpar, *inner.lpar], rpar=[*inner.rpar, *outer.rpar])


def rename_call(call: Code, name: str, arguments: str | None = None) -> Edit:
    """Changes the last word of what is called, and the arguments if they are given."""

    def change(node: Any) -> Any:
        word = cst.Name(name)
        called = node.func.with_changes(attr=word) if isinstance(node.func, cst.Attribute) else word
        return node.with_changes(func=called, args=node.args if arguments is None else _arguments(arguments))

    return Edit(call, change, words=arguments or "")


def _arguments(text: str) -> Sequence[cst.Arg]:
    return cst.ensure_type(cst.parse_expression(f"f({text})"), cst.Call).args


def set_keyword(call: Code, name: str, value: str) -> Edit:
    if given := call.keyword(name):
        return replace(given, value)

    def change(node: Any) -> Any:
        added = cst.Arg(cst.parse_expression(value), cst.Name(name), cst.AssignEqual(_NO_SPACE, _NO_SPACE))
        if not node.args:
            return node.with_changes(args=[added])
        *others, last = node.args
        if isinstance(last.value, cst.GeneratorExp) and not last.value.lpar:
            last = last.with_deep_changes(last.value, lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
        # It takes over the end of the list, and is set off as the last argument was.
        gap = others[-1].comma.whitespace_after if others else node.whitespace_before_args
        own_gap = last.comma.whitespace_after if isinstance(last.comma, cst.Comma) else last.whitespace_after_arg
        if not isinstance(gap, cst.ParenthesizedWhitespace):
            ending, gap = own_gap, cst.SimpleWhitespace(" ")
        elif isinstance(own_gap, cst.ParenthesizedWhitespace):  # a comment there stays with its argument
            ending = own_gap.with_changes(first_line=cst.TrailingWhitespace(newline=own_gap.first_line.newline))
            gap = gap.with_changes(first_line=own_gap.first_line, empty_lines=[])
        else:
            ending, gap = own_gap, gap.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=[])
        if isinstance(last.comma, cst.Comma):
            added = added.with_changes(comma=cst.Comma(whitespace_after=ending))
        else:
            added = added.with_changes(whitespace_after_arg=ending)
        last = last.with_changes(comma=cst.Comma(whitespace_after=gap), whitespace_after_arg=_NO_SPACE)
        return node.with_changes(args=[*others, last, added])

    return Edit(call, change, words=value)


def drop_keyword(call: Code, name: str) -> Edit:
    return _keep_arguments(
        call, lambda given: [each for each in given if not each.keyword or each.keyword.value != name]
    )


def drop_last_argument(call: Code) -> Edit:
    return _keep_arguments(call, lambda given: list(given[:-1]))


def _keep_arguments(call: Code, choose: Callable[[Sequence[cst.Arg]], list[cst.Arg]]) -> Edit:
    def change(node: Any) -> Any:
        kept = choose(node.args)
        if kept and kept[-1] is not node.args[-1]:
            last = node.args[-1]
            kept[-1] = kept[-1].with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg)
        return node.with_changes(args=kept)

    return Edit(call, change)


def keep_result(call: Code) -> Edit:
    """The statement `x.method()` becomes `x = x.method()`."""
    return Edit(
        call.parent, lambda node: cst.Assign([cst.AssignTarget(node.value.func.value)], node.value, node.semicolon)
    )


def call_with_value(assignment: Code, template: str) -> Edit:
    """`x = value` becomes a call, in which `{}` stands for the value."""
    return Edit(assignment, lambda node: cst.Expr(replace(assignment, template).change(node.value), node.semicolon))


def replace_statement(code: Code, statement: str) -> list[Edit]:
    return [remove(code), insert_after(code, statement)]


def insert_before(code: Code, statement: str) -> Edit:
    return Edit(code.statement, before=statement)


def insert_after(code: Code, statement: str) -> Edit:
    return Edit(code.statement, after=statement)


def remove(code: Code) -> Edit:
    """The statement that it is part of."""
    return Edit(code.statement, lambda _node: cst.RemoveFromParent())


def indent_under(code: Code, manager: str) -> Edit:
    """Puts its statement in a `with` block."""

    def change(node: Any) -> Any:
        body = cst.IndentedBlock([node.with_changes(leading_lines=[])])
        return cst.With([cst.WithItem(cst.parse_expression(manager))], body, leading_lines=node.leading_lines)

    return Edit(code.statement, change, words=manager)


def decorate(function: Code, decorator: str) -> Edit:
    """It goes last, under `staticmethod` and the like."""
    added = cst.Decorator(cst.parse_expression(decorator))
    return Edit(function, lambda node: node.with_changes(decorators=[*node.decorators, added]), words=decorator)


def edited_texts(edits: Iterable[Edit]) -> dict[str, str]:
    """By file. A module that the edits name is imported, if the file lacks it."""
    by_script: dict[Script, list[Edit]] = defaultdict(list)
    for edit in edits:
        by_script[edit.code.script].append(edit)
    return {
        script.file: script.tree.module.visit(_Editor([*own, *_imports(script, own)])).code
        for script, own in by_script.items()
    }


def _imports(script: Script, edits: list[Edit]) -> list[Edit]:
    used = {name for edit in edits for name in _MODULES_USED.findall(f"{edit.words} {edit.before} {edit.after}")}
    lines = [code for code in script.root.find(cst.Import, cst.ImportFrom) if code.statement.parent == script.root]
    lines = [code for code in lines if "__future__" not in code.text] or script.root.find(cst.BaseStatement)
    missing = sorted(name for name in used if script.imports.get(name) != name)
    # Not sooner than the file imported torch anyway: it may set the environment first.
    return [
        insert_before(next((code for code in lines if name in code.text), lines[0]), f"import {name}")
        for name in missing
    ]


class _Filler(cst.CSTTransformer):
    def __init__(self, node: cst.BaseExpression) -> None:
        self._node = node

    def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> cst.BaseExpression:
        return self._node if original_node.value == _HOLE else updated_node


class _Editor(cst.CSTTransformer):
    def __init__(self, edits: list[Edit]) -> None:
        self._edits: dict[cst.CSTNode, list[Edit]] = defaultdict(list)
        for edit in edits:
            self._edits[edit.code.node].append(edit)

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        edits = self._edits.get(original_node, [])
        for edit in edits:
            updated_node = edit.change(updated_node)
        before = _statements(edit.before for edit in edits)
        after = _statements(edit.after for edit in edits)
        if not before and not after:
            return updated_node
        if updated_node is cst.RemovalSentinel.REMOVE:
            statements = [*before, *after]
            statements[0] = statements[0].with_changes(leading_lines=original_node.leading_lines)
            return cst.FlattenSentinel(statements)
        if before:  # the blank lines and comments above a statement introduce what is put before it too
            before[0] = before[0].with_changes(leading_lines=updated_node.leading_lines)
            updated_node = updated_node.with_changes(leading_lines=[])
        return cst.FlattenSentinel([*before, updated_node, *after])


def _statements(texts: Iterable[str]) -> list[Any]:
    """They take the indentation and the line ends of the file that they go into."""
    return [each for text in dict.fromkeys(texts) if text for each in cst.parse_module(text + "\n").body]
