"""Keeps a parameter's default from standing in for the value that a decorator would give it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from configurations import is_whole
from device_code import JIT, decorator_path, definition
from reader import Reader
from values import Function, Module, Refusal

#: Calls that take a kernel, and set none of its arguments.
PASSING = ("wrap_triton", "capture_triton", "print", "isinstance")


def set_by(reader: Reader, kernel: Function, decorator: ast.expr) -> list[tuple[str, Any]] | None:
    """Each name with a value that it gets, unless only running the file would tell."""
    path, given = decorator_path(reader, kernel, decorator), kernel.settings.get(decorator)
    if path in JIT:
        return []
    if reader.doubts.has_lost_any(given) or kernel.guesses:
        return None
    if path.endswith(".heuristics") and isinstance(given, dict):
        return list(given.items())
    if path.endswith(".autotune") and isinstance(given, (list, tuple)) and all(map(is_whole, given)):
        return [pair for config in given for pair in config.kwargs.items()]
    return None


def wrappings(name: str, module: Module) -> Iterator[ast.AST]:
    """As in `tuned = triton.autotune(...)(kernel)`."""
    for node in ast.walk(module.tree):
        if isinstance(node, ast.Call) and not ast.unparse(node.func).endswith(PASSING):
            given = [*node.args, *(each.value for each in node.keywords)]
            yield from (node for each in given if getattr(each, "id", "") == name)


def overridden(reader: Reader, kernel: Function, name: str, users: Module) -> dict[int, str]:
    """For the index of each parameter whose default may not hold, what sets it."""
    node = definition(kernel)
    setters = [(kernel.module.place(each), set_by(reader, kernel, each)) for each in node.decorator_list]
    setters += [(users.place(each), None) for each in wrappings(name, users)]
    parameters, found = [each.arg for each in node.args.args], {}
    for at, default in zip(reversed(range(len(parameters))), reversed(kernel.defaults)):  # noqa: B905
        for place, pairs in setters:
            values = [value for key, value in pairs or () if key == parameters[at]]
            if pairs is None or any((type(each), each) != (type(default), default) for each in values):
                found[at] = f"{place} {'may set' if pairs is None else 'sets'} `{parameters[at]}`"
    return found


def check_launch(name: str, given: int, overridden: dict[int, str]) -> None:
    if left_out := [at for at in overridden if at >= given]:
        raise Refusal(
            f"{overridden[min(left_out)]}, which a launch line of `{name}` leaves at its default\n"
            f"help: kopt runs no decorator, so give the first {max(left_out) + 1} arguments in that line; "
            "a value that a plan cannot write, such as a type, goes in the kernel's body"
        )
