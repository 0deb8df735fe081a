"""Gathers the jit functions that a kernel reaches, with the imports and constants that they name."""

from __future__ import annotations

import ast
import math
import re
from dataclasses import dataclass, field
from typing import Any

from reader import Reader
from values import UNKNOWN, Constexpr, Function, Module, Named, Refusal, own_names

JIT = ("triton.jit", "triton.runtime.jit", "triton.runtime.jit.jit")
#: Triton reads these alike as objects and as strings.
USUAL_ANNOTATION = re.compile(r"tl\.\w+|int|float|bool")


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
    own = set().union(*map(own_names, (node.args, *node.body)))
    return [each for each in parts if isinstance(each, ast.Name) and each.id not in own]


def as_strings(reader: Reader, function: Function) -> list[ast.expr]:
    """The annotations that mean the same to Triton in quotes, and need something that a kernel file lacks."""
    node, module = definition(function), function.module
    is_lazy = Named("__future__.annotations") in module.names.values()

    def is_foreign(part: ast.AST) -> bool:
        value = reader.peek(part, module, {})
        return isinstance(value, Named) and value.path.split(".")[0] in ("typing", "torch", "collections")

    written = filter(None, [*(each.annotation for each in node.args.args), node.returns])
    return [
        each
        for each in written
        if not isinstance(each, ast.Constant)
        and (
            not USUAL_ANNOTATION.fullmatch(ast.unparse(each))
            if is_lazy
            else any(map(is_foreign, ast.walk(each)))
        )
    ]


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


def unusable(used: ast.Name, module: Module, why: str) -> Refusal:
    return Refusal(
        f"{module.place(used)} uses `{used.id}`, {why}\n"
        "help: kopt does not run the file, so write the value there, or import the function by its "
        "name from the same package or from an --include-dir"
    )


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
        self.check_unchanged(function)
        quoted = [part for each in as_strings(self.reader, function) for part in ast.walk(each)]
        for used in globals_of(definition(function)):
            if used not in quoted:
                self.add_name(used, function.module)
        for use in uses_of_math(definition(function), function.module):
            count, number = len(self.reader.guesses), self.reader.value(use, function.module, {})
            is_sure = isinstance(number, (int, float)) and not self.reader.guesses[count:]
            if not is_sure or use.lineno != use.end_lineno:
                raise Refusal(f"{function.module.place(use)} calls Python's `math`\nhelp: use `tl` there")

    def add_kernel(self, name: str, module: Module) -> None:
        count, kernel = len(self.reader.guesses), self.reader.lookup(name, module)
        for guess in self.reader.guesses[count:]:
            raise Refusal(
                f"what `{name}` is depends on {guess}\n"
                "help: kopt does not run the file, so define the kernel once, in a file without that line"
            )
        self.add(kernel, name)

    def check_unchanged(self, function: Function) -> None:
        """Its text, with the names as they end up, must be what Triton would compile."""
        node, module = definition(function), function.module
        if decorator_path(self.reader, function, node.decorator_list[-1]) not in JIT:
            raise Refusal(
                f"{module.place(node.decorator_list[-1])} may change `{node.name}` before Triton gets it\n"
                "help: kopt does not run the file, so remove that decorator"
            )
        now = self.reader.function(node, module, {}).defaults
        for default, then, later in zip(node.args.defaults, function.defaults, now):  # noqa: B905
            if then is not later and repr(then) != repr(later):
                raise Refusal(
                    f"{module.place(default)} has the default `{ast.unparse(default)}`, which later changes\n"
                    "help: write the value there"
                )
        for used in (each for each in ast.walk(node) if isinstance(each, (ast.Name, ast.Attribute))):
            path = getattr(self.reader.peek(used, module, {}), "path", "")
            word = getattr(used, "attr", path.rpartition(".")[2] if path.startswith("triton.") else "")
            if place := word and self.reader.changes.of_tritons(word):
                raise Refusal(
                    f"{module.place(used)} uses `{ast.unparse(used)}`, which {place} may replace\n"
                    "help: kopt does not run the file, so call the replacement by its own name"
                )

    def add_name(self, used: ast.Name, module: Module) -> None:
        name, count = used.id, len(self.reader.guesses)
        value = self.reader.value(used, module, {})
        guess = next(iter(self.reader.guesses[count:]), None)
        path = value.path if isinstance(value, Named) and "(" not in value.path else ""
        if guess:
            raise unusable(used, module, f"whose value depends on {guess}")
        if is_jit(self.reader, value):
            self.add(value, name)
        elif path.split(".")[0] == "triton":
            package, _, last = path.rpartition(".")
            line = f"from {package} import {last}" if package and name != "tl" else f"import {path}"
            self.bind(self.imports, name, line if name == last else f"{line} as {name}")
        elif path.startswith("builtins.") or path == "math":
            pass
        elif text := literal(value):
            self.bind(self.constants, name, f"{name} = {text}")
        elif value in (UNKNOWN, Constexpr(UNKNOWN)):
            raise unusable(used, module, "whose value only running the file would tell")
        else:
            raise unusable(used, module, "which is no import of Triton, jit function or constant")

    def bind(self, lines: dict[str, str], name: str, line: str) -> None:
        if lines.setdefault(name, line) != line:
            raise Refusal(f"`{name}` has two meanings: `{lines[name]}` and `{line}`\nhelp: rename one")
