"""The Python that launches a file's kernels: which it means, and what a plan's author must see of it."""

from __future__ import annotations

import ast
import difflib

from device_code import definition, globals_of, is_jit
from reader import Reader
from values import Function, Module, Refusal, stored_in

#: Calls by which PyTorch does some of an operation's work.
COMPUTING = set(
    "mm bmm addmm baddbmm matmul linear einsum conv1d conv2d conv3d softmax log_softmax sort argsort "
    "topk cumsum sum mean layer_norm scaled_dot_product_attention".split()
)


def names_in(*nodes: ast.AST) -> list[str]:
    return [each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)]


class HostCode:
    def __init__(self, reader: Reader, module: Module) -> None:
        self.reader, self.module = reader, module
        values = {
            name: reader.lookup(name, module)
            for name in dict.fromkeys([*module.names, *names_in(module.tree)])
        }
        self.jitted: dict[str, Function] = {
            name: value for name, value in values.items() if is_jit(reader, value)
        }
        self.statements = [each for each in module.tree.body if not self.defines_device_code(each)]

    def defines_device_code(self, statement: ast.stmt) -> bool:
        return any(name in self.jitted for name in stored_in(statement))

    def kernels(self, wanted: list[str]) -> list[str]:
        """Those that the user named, or that the functions which they named launch. By default, all."""
        if not wanted:
            own = [name for name, each in self.jitted.items() if each.module is self.module]
            called = {used.id for name in own for used in globals_of(definition(self.jitted[name]))}
            mentioned = set(names_in(*self.statements))
            return [name for name in self.jitted if name in mentioned or (name in own and name not in called)]
        found = []
        for name in wanted:
            mentioned = {name, *names_in(*self.reached(self.named(name)))}
            kernels = [each for each in self.jitted if each in mentioned]
            if not kernels:
                near = difflib.get_close_matches(name, self.jitted, 1)
                raise Refusal(
                    f"it has no kernel `{name}`, nor a function of that name that launches one"
                    + "".join(f"; did you mean `{each}`?" for each in near)
                    + "\nhelp: give --function the name of a `@triton.jit` function, or of its launcher"
                )
            found += kernels
        return list(dict.fromkeys(found))

    def named(self, name: str) -> list[ast.stmt]:
        """`f`, `Class` or `Class.method`."""
        outer, _, inner = name.partition(".")
        found = [each for each in self.statements if outer in stored_in(each)]
        methods = (method for each in found if isinstance(each, ast.ClassDef) for method in each.body)
        return [method for method in methods if inner in stored_in(method)] if inner else found

    def reached(self, roots: list[ast.stmt], also: tuple[ast.expr, ...] = ()) -> list[ast.stmt]:
        """These statements, and those that define what they use."""
        found, names = list(roots), list(dict.fromkeys(names_in(*also)))
        names += [name for root in roots for name in free_names(root)]
        for name in names:
            for statement in self.named(name):
                if statement not in found:
                    found.append(statement)
                    names += free_names(statement)
        return found

    def launchers(self, kernels: list[str]) -> list[ast.stmt]:
        """Functions, methods, and statements at the top of the file."""
        parts = [
            part
            for each in self.statements
            for part in (each.body if isinstance(each, ast.ClassDef) else [each])
        ]
        return [part for part in parts if set(names_in(part)) & set(kernels)]

    def computing_call(self, statements: list[ast.stmt]) -> str | None:
        for node in (node for statement in statements for node in ast.walk(statement)):
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
                return f"`@` on line {node.lineno}"
            if (
                isinstance(node, ast.Call)
                and isinstance(node.func, ast.Attribute)
                and node.func.attr in COMPUTING
            ):
                return f"`{node.func.attr}` on line {node.lineno}"
        return None

    def quoted(self, kernels: list[str]) -> list[str]:
        """The launchers with what they use, down to the first functions of other files."""
        decorators = tuple(each for name in kernels for each in definition(self.jitted[name]).decorator_list)
        reached = self.reached(self.launchers(kernels), decorators)
        own = [each for each in reached if not isinstance(each, (ast.Import, ast.ImportFrom))]
        used = (self.reader.lookup(name, self.module) for name in dict.fromkeys(names_in(*own, *decorators)))
        foreign = [each for each in used if isinstance(each, Function) and each.module is not self.module]
        texts = [text_of(each.node, each.module) for each in foreign if not is_jit(self.reader, each)]
        return texts + [text_of(each, self.module) for each in sorted(own, key=lambda each: each.lineno)]


def free_names(statement: ast.stmt) -> list[str]:
    return (
        [each.id for each in globals_of(statement)]
        if isinstance(statement, ast.FunctionDef)
        else names_in(statement)
    )


def text_of(node: ast.stmt | ast.expr, module: Module) -> str:
    return "\n".join(module.lines[node.lineno - 1 : node.end_lineno])
