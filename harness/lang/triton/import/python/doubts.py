"""Keeps track of the lists, dicts and configurations that code may have changed unseen."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from changes import chain
from values import Class, Config, Constexpr, Function, Module, Scope, looks_jitted, own_names


@dataclass
class Doubt:
    #: Held, so that no other value gets its `id`.
    value: Any
    place: str
    #: Otherwise the code was followed, but along a guess.
    is_lost: bool


def parts_of(value: Any) -> list[Any]:
    if isinstance(value, (Config, Constexpr)):
        return list(vars(value).values())
    if isinstance(value, Function):
        return value.defaults
    return list(
        value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()
    )


def outside_kernels(node: ast.AST) -> Iterator[ast.AST]:
    """A jit function changes nothing of Python's."""
    if not looks_jitted(node):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from outside_kernels(child)


class Doubts:
    def __init__(self, peek: Callable[[ast.AST, Module, Scope], Any]) -> None:
        self.peek = peek
        self.found: dict[int, Doubt] = {}

    def of(self, value: Any) -> Doubt | None:
        return self.found.get(id(value))

    def has_lost_any(self, value: Any, depth: int = 3) -> bool:
        doubt = self.of(value)
        inner = parts_of(value) if depth else []
        return bool(doubt and doubt.is_lost) or any(self.has_lost_any(each, depth - 1) for each in inner)

    def named_in(self, node: ast.AST, module: Module, scope: Scope, but: set[str]) -> list[Any]:
        names = (each for each in outside_kernels(node) if isinstance(each, (ast.Name, ast.Attribute)))
        return [self.peek(each, module, scope) for each in names if chain(each)[0] not in but]

    def cast_by(self, node: ast.AST, module: Module, scope: Scope, is_lost: bool = True) -> None:
        """On all that this code can reach, through the functions that it names too."""
        self.cast_on(self.named_in(node, module, scope, set()), module.place(node), is_lost)

    def cast_on(self, values: list[Any], place: str, is_lost: bool = True) -> None:
        values, seen = list(values), set()
        for value in values:
            if id(value) in seen:
                continue
            seen.add(id(value))
            values += parts_of(value)
            if isinstance(value, Function):
                values += self.named_in(value.node, value.module, value.outer, own_names(value.node))
            elif isinstance(value, Class):
                values += self.named_in(value.node, value.module, {}, set())
            elif isinstance(value, (list, dict, Config)):
                earlier = self.of(value)
                if not earlier or (is_lost and not earlier.is_lost):
                    self.found[id(value)] = Doubt(value, place, is_lost)
