"""What a name can stand for in a file that is read and never run."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MOST_ITEMS = 100_000

Scope = dict[str, Any]


class Refusal(Exception):
    """Its text is for the user."""


@dataclass(frozen=True)
class Named:
    """Something imported, by its dotted path. A call adds `()`."""

    path: str


#: Whatever only running the file would tell.
UNKNOWN = Named("?")


@dataclass(frozen=True)
class Constexpr:
    value: Any


@dataclass
class Config:
    """A `triton.Config`, with Triton's defaults."""

    kwargs: dict[str, Any]
    num_warps: Any = 4
    num_stages: Any = 3
    num_ctas: Any = 1
    maxnreg: Any = None
    pre_hook: Any = None


@dataclass(eq=False)
class Module:
    file: Path
    lines: list[str]
    tree: ast.Module
    #: Whether it is the file that the user gave.
    is_users: bool
    names: dict[str, Any] = field(default_factory=dict)
    classes: dict[str, Class] = field(default_factory=dict)
    #: The modules that it imports everything from.
    starred: list[str] = field(default_factory=list)
    #: For each name whose value rests on a guess, the place of the condition.
    guessed: dict[str, str] = field(default_factory=dict)

    def place(self, node: ast.AST) -> str:
        return f"line {getattr(node, 'lineno', 1)} of {self.file.name}"


@dataclass(eq=False)
class Class:
    node: ast.ClassDef
    module: Module


@dataclass(eq=False)
class Function:
    node: ast.FunctionDef | ast.Lambda
    module: Module
    #: The variables of the functions around it.
    outer: dict[str, Any]
    #: As they were at its definition.
    defaults: list[Any]
    #: What each `autotune` and `heuristics` above it was given, and the guesses that this rests on.
    settings: dict[ast.expr, Any] = field(default_factory=dict)
    configs: Any = None
    guesses: tuple[str, ...] = ()


def stored_in(*nodes: ast.AST) -> list[str]:
    """The names that statements bind in their own scope."""
    if len(nodes) != 1:
        return [name for node in nodes for name in stored_in(node)]
    [node] = nodes
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        return [node.name]
    if isinstance(node, ast.alias):
        return [node.asname or node.name.split(".")[0]]
    if isinstance(node, ast.Name):
        return [] if isinstance(node.ctx, ast.Load) else [node.id]
    # An `except` and the patterns of a `match` have theirs as strings.
    captured = [name for name in (vars(node).get("name"), vars(node).get("rest")) if isinstance(name, str)]
    inner = (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.comprehension))
    return captured + stored_in(*inner)


def own_names(function: ast.AST) -> set[str]:
    parts = list(ast.walk(function))
    stored = {each.id for each in parts if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load)}
    return stored | {each.arg for each in parts if isinstance(each, ast.arg)}


def looks_jitted(node: ast.AST) -> bool:
    called = (getattr(each, "func", each) for each in getattr(node, "decorator_list", []))
    return any(getattr(each, "attr", getattr(each, "id", "")) == "jit" for each in called)


def bounded(value: Any) -> Any:
    """So that no file can make its reader fill the memory."""
    if isinstance(value, int):
        return value if abs(value) < 2**64 else UNKNOWN
    is_long = isinstance(value, (str, list, tuple, range)) and len(value) > MOST_ITEMS
    return UNKNOWN if is_long else value


def on_numbers(function: Callable[[Any, Any], Any], most: float = float("inf")) -> Callable[[Any, Any], Any]:
    def guarded(left: Any, right: Any) -> Any:
        are_numbers = isinstance(left, (int, float)) and isinstance(right, (int, float))
        return function(left, right) if are_numbers and right <= most else UNKNOWN

    return guarded


OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: on_numbers(operator.mul),
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: on_numbers(operator.mod),
    ast.Pow: on_numbers(operator.pow, 1024),
    ast.LShift: on_numbers(operator.lshift, 64),
    ast.RShift: operator.rshift,
    ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, among: item in among,
    ast.NotIn: lambda item, among: item not in among,
}


def operate(sign: ast.AST, *operands: Any) -> Any:
    operands = tuple(each.value if isinstance(each, Constexpr) else each for each in operands)
    if any(isinstance(each, Named) for each in operands):
        return UNKNOWN
    return bounded(OPERATORS[type(sign)](*operands))
