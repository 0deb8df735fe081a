"""Gathers the jit functions that a kernel reaches, with the imports and constants that they name."""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass, field
from typing import Any

from reader import Reader
from values import Constexpr, Function, Module, Named, Refusal

JIT = ("triton.jit", "triton.runtime.jit", "triton.runtime.jit.jit")


def decorator_path(reader: Reader, function: Function, decorator: ast.expr) -> str:
    value = reader.value(
        decorator.func if isinstance(decorator, ast.Call) else decorator, function.module, {}
    )
    return value.path if isinstance(value, Named) else ""


def is_jit(reader: Reader, value: Any) -> bool:
    decorators = getattr(value.node, "decorator_list", []) if isinstance(value, Function) else []
    return any(decorator_path(reader, value, each) in JIT for each in decorators)


def definition(function: Function) -> ast.FunctionDef:
    assert isinstance(function.node, ast.FunctionDef)
    return function.node


def globals_of(node: ast.FunctionDef) -> list[ast.Name]:
    """The names that a function reads and does not bind, apart from its decorators'."""
    parts = [
        inner for part in (node.args, *node.body, *filter(None, [node.returns])) for inner in ast.walk(part)
    ]
    own = {each.arg for each in parts if isinstance(each, ast.arg)}
    own |= {each.id for each in parts if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load)}
    return [each for each in parts if isinstance(each, ast.Name) and each.id not in own]


def uses_of_math(node: ast.AST, module: Module) -> list[ast.expr]:
    named = node.func if isinstance(node, ast.Call) else node
    if isinstance(node, ast.expr) and isinstance(named, ast.Attribute) and isinstance(named.value, ast.Name):
        if module.names.get(named.value.id) == Named("math"):
            return [node]
    inner = [node.args, *node.body] if isinstance(node, ast.FunctionDef) else ast.iter_child_nodes(node)
    return [use for child in inner for use in uses_of_math(child, module)]


def literal(value: Any) -> str | None:
    if isinstance(value, Constexpr):
        inner = literal(value.value)
        return inner and f"tl.constexpr({inner})"
    if isinstance(value, Named):
        is_type = value.path.startswith("triton.language.") and "(" not in value.path
        return value.path.replace("triton.language", "tl", 1) if is_type else None
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, tuple):
        items = [literal(item) for item in value]
        return None if None in items else f"({''.join(f'{item}, ' for item in items).rstrip()})"
    return repr(value) if value is None or isinstance(value, (bool, int, float, str)) else None


@dataclass
class DeviceCode:
    reader: Reader
    #: Each by the name that it binds.
    imports: dict[str, str] = field(
        default_factory=lambda: {"triton": "import triton", "tl": "import triton.language as tl"}
    )
    constants: dict[str, str] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)

    def add(self, function: Function, name: str) -> None:
        if self.functions.get(name, function) is not function:
            raise Refusal(f"two of the functions that it needs are called `{name}`\nhelp: rename one")
        if name in self.functions:
            return
        self.functions[name] = function
        for used in globals_of(definition(function)):
            self.add_name(used, function.module)
        for use in uses_of_math(definition(function), function.module):
            number = self.reader.value(use, function.module, {})
            if not isinstance(number, (int, float)) or use.lineno != use.end_lineno:
                raise Refusal(f"{function.module.place(use)} calls Python's `math`\nhelp: use `tl` there")

    def add_name(self, used: ast.Name, module: Module) -> None:
        name, count = used.id, len(self.reader.guesses)
        value = self.reader.value(used, module, {})
        guess = next(iter(self.reader.guesses[count:]), None)
        path = value.path if isinstance(value, Named) and "(" not in value.path else ""
        if guess and (path or isinstance(value, Function)):
            self.notices.append(f"kopt cannot decide {guess}, so it takes `{name}` from the first branch")
        if is_jit(self.reader, value):
            self.add(value, name)
        elif path.split(".")[0] == "triton":
            package, _, last = path.rpartition(".")
            line = f"from {package} import {last}" if package and name != "tl" else f"import {path}"
            self.bind(self.imports, name, line if name == last else f"{line} as {name}")
        elif path.startswith("builtins.") or path == "math":
            pass
        elif (text := literal(value)) and not guess:
            self.bind(self.constants, name, f"{name} = {text}")
        else:
            why = (
                f"whose value depends on {guess}"
                if guess
                else "which is no import of Triton, jit function or constant"
            )
            raise Refusal(
                f"{module.place(used)} uses `{name}`, {why}\n"
                "help: kopt does not run the file, so write the value there, or import the function by its "
                "name from the same package or from an --include-dir"
            )

    def bind(self, lines: dict[str, str], name: str, line: str) -> None:
        if lines.setdefault(name, line) != line:
            raise Refusal(f"`{name}` has two meanings: `{lines[name]}` and `{line}`\nhelp: rename one")
