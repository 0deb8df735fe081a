"""A jit function as it was written, but for what a kernel file cannot hold or a plan cannot pass."""

from __future__ import annotations

import ast
import re

from device_code import (
    JIT,
    DeviceCode,
    as_strings,
    decorator_path,
    definition,
    globals_of,
    literal,
    uses_of_math,
)

JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "noinline")

#: A line, where in its bytes a part starts and ends, and what takes that part's place.
Edit = tuple[int, int, int, str]


def replacing(node: ast.expr, text: str) -> Edit:
    return node.lineno, node.col_offset, node.end_col_offset or 0, text


def text_of_function(code: DeviceCode, name: str, required: int) -> str:
    """Its first parameters, as many as are `required`, have no defaults."""
    function = code.functions[name]
    node, module = definition(function), function.module
    edits = [
        replacing(use, str(literal(code.reader.value(use, module, {})))) for use in uses_of_math(node, module)
    ]
    is_called = any(
        used.id == name for each in code.functions.values() for used in globals_of(definition(each))
    )
    edits += [] if is_called else numbered_strings(code, node)

    lines = [line.encode() for line in module.lines[node.lineno - 1 : node.end_lineno]]
    indent = lines[0][: node.col_offset]
    for number, start, end, text in sorted(edits, reverse=True):
        line = lines[number - node.lineno]
        lines[number - node.lineno] = line[:start] + text.encode() + line[end:]
    flush = (line.removeprefix(indent).decode() for line in b"\n".join(lines).split(b"\n"))

    calls = (each for each in node.decorator_list if decorator_path(code.reader, function, each) in JIT)
    options = [
        ast.unparse(each)
        for call in calls
        for each in getattr(call, "keywords", [])
        if each.arg in JIT_OPTIONS
    ]
    decorator = f"@triton.jit({', '.join(options)})" if options else "@triton.jit"
    text = "\n".join(flush).replace(f"def {node.name}", f"def {name}", 1)
    quoted = as_strings(code.reader, function)
    return f"{decorator}\n{with_new_head(text, node, quoted, required) if quoted or required else text}"


def with_new_head(text: str, old: ast.FunctionDef, quoted: list[ast.expr], required: int) -> str:
    def kept(annotation: ast.expr | None) -> ast.expr | None:
        return ast.Constant(ast.unparse(annotation)) if annotation and annotation in quoted else annotation

    [node] = ast.parse(text).body
    assert isinstance(node, ast.FunctionDef)
    for parameter, before in zip(node.args.args, old.args.args):  # noqa: B905
        parameter.annotation = kept(before.annotation)
    del node.args.defaults[: max(len(node.args.defaults) - len(node.args.args) + required, 0)]
    first, node.returns, node.body = node.body[0], kept(old.returns), [ast.Pass()]
    line, *rest = text.split("\n")[first.lineno - 1 :]
    start, statement = line.encode()[: first.col_offset], line.encode()[first.col_offset :]
    indent = start if start.isspace() else b"    "
    return "\n".join([ast.unparse(node).split("\n")[0], (indent + statement).decode(), *rest])


def numbered_strings(code: DeviceCode, kernel: ast.FunctionDef) -> list[Edit]:
    """A plan passes no strings, so a parameter that is compared with some becomes a number to pick one."""
    first = kernel.body[ast.get_docstring(kernel) is not None and len(kernel.body) > 1]
    defaults = dict(zip(reversed(kernel.args.args), reversed(kernel.args.defaults)))  # noqa: B905
    edits: list[Edit] = []
    everything = "\n".join(ast.unparse(each.node) for each in code.functions.values())
    for parameter in kernel.args.args:
        name, default = parameter.arg, defaults.get(parameter)
        strings = [text for each in code.functions.values() for text in compared_with(name, each.node)]
        if not strings or not isinstance(default, (ast.Constant, type(None))):
            continue
        usual = default.value if default else ""
        choices = enumerate(dict.fromkeys(text for text in strings if text != usual), 1)
        choice = "".join(f"{text!r} if {name}_CHOICE == {number} else " for number, text in choices)
        if usual is not None and re.search(rf"\b{name} (is|is not|==|!=) None", everything):
            choice = f"None if {name}_CHOICE is None else {choice}"
        end = parameter.col_offset + len(name.encode())
        statement = f"{name}: tl.constexpr = {choice}{usual!r}\n{' ' * first.col_offset}"
        edits += [
            (parameter.lineno, end, end, "_CHOICE"),
            (first.lineno, first.col_offset, first.col_offset, statement),
        ]
        edits += [replacing(default, "0")] if default else []
    return edits


def compared_with(name: str, function: ast.AST) -> list[str]:
    tests = (each for each in ast.walk(function) if isinstance(each, ast.Compare))
    sides = ([test.left, *test.comparators] for test in tests)
    near = (side for each in sides if name in (getattr(side, "id", "") for side in each) for side in each)
    parts = (part for side in near for part in getattr(side, "elts", [side]))
    return [part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)]
