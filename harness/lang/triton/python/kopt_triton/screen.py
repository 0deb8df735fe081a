"""Refuses a file that holds anything but imports of Triton, constants and `@triton.jit` functions.

It reads the syntax tree, and needs no Triton.
"""

import ast
import re
from typing import NoReturn

from . import allowed
from .errors import FILE, at_line

ONLY = "a kernel file holds only imports of Triton, constants and @triton.jit functions"
NO_HOST = "kopt runs no host code: the plan's `# kopt:` lines launch and tune the kernels"
CONSTANT_NODES = (
    *(ast.Constant, ast.Tuple, ast.List, ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp),
    *(ast.expr_context, ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.keyword, ast.Call),
)
BODY_NODES = (
    *CONSTANT_NODES,
    *(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.For, ast.While, ast.If, ast.Return, ast.Expr, ast.Pass),
    *(ast.Assert, ast.Subscript, ast.Slice, ast.Starred, ast.JoinedStr, ast.FormattedValue, ast.ListComp),
    ast.comprehension,
)
# With it, Python evaluates less of a file, and Triton reads the annotations as strings.
LAZY = "__future__.annotations"
# Python would read an exported file by this line, and so as other text than was screened.
ENCODING = re.compile(r"[ \t]*#.*?coding[:=][ \t]*(?!utf-?8\b)[-\w.]+", re.IGNORECASE)


def normalized(source: str) -> str:
    return source.removeprefix("\ufeff").replace("\r\n", "\n")


def screen(source: str) -> ast.Module:
    """The tree of a normalized file, if it passes. Otherwise raises `Refused`."""
    for number, line in enumerate(source.split("\n"), 1):
        if re.search("[\0\r\f]", line):
            raise at_line(source, number, "this line holds a control character")
        if number <= 2 and ENCODING.match(line):
            raise at_line(source, number, "a kernel file is UTF-8", "delete this line")
    try:
        tree = ast.parse(source, FILE)
        Screen(source).module(tree)
    except SyntaxError as error:
        raise at_line(source, error.lineno or 1, f"syntax error: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise at_line(source, 1, "an expression in this file is nested too deeply") from None
    return tree


class Screen:
    def __init__(self, source: str) -> None:
        self.source = source
        self.line = 1
        # Each imported name, with what it stands for.
        self.imports: dict[str, str] = {}
        self.constants: set[str] = set()
        self.functions: dict[str, ast.FunctionDef] = {}

    def refuse(self, node: ast.AST, reason: str, help: str = "") -> NoReturn:
        raise at_line(self.source, getattr(node, "lineno", self.line), reason, help)

    def module(self, tree: ast.Module) -> None:
        for node in tree.body:
            self.line = node.lineno
            if isinstance(node, ast.Import | ast.ImportFrom):
                self.imported(node)
            elif isinstance(node, ast.FunctionDef):
                self.head(node)
            elif isinstance(node, ast.Assign):
                self.constant(node.targets, [node.value])
            elif isinstance(node, ast.AnnAssign) and node.value:
                self.constant([node.target], [node.annotation, node.value])
            elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
                self.refuse(node, f"this is host code, and {ONLY}", NO_HOST)
        for function in self.functions.values():
            parameters = {parameter.arg for parameter in function.args.args}
            local = parameters.union(*(assigned(statement) for statement in function.body))
            for statement in function.body:
                self.code(statement, local)

    def imported(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                path, name = alias.name, alias.asname or alias.name.partition(".")[0]
                is_known, meaning = path in allowed.MODULES, path if alias.asname else name
            else:
                path = meaning = f"{'.' * node.level}{node.module}.{alias.name}"
                is_known = path in (*allowed.MODULES, allowed.JIT, LAZY) or allowed.is_member(path)
                is_known, name = is_known and alias.name != "*", alias.asname or alias.name
            if not is_known:
                help = "import only `triton`, `triton.language` and `triton.language.extra.libdevice`"
                self.refuse(node, f"`{path}` cannot be imported", help)
            if self.imports.get(name) != meaning:
                self.define(node, name)
            self.imports[name] = meaning

    def bind(self, node: ast.AST, name: str) -> None:
        if name.startswith("__") or name in allowed.RESERVED or self.imports.get(name) in allowed.MODULES:
            self.refuse(node, f"the name `{name}` is taken; choose another")

    def define(self, node: ast.AST, name: str) -> None:
        self.bind(node, name)
        if name in self.imports or name in self.constants or name in self.functions:
            self.refuse(node, f"`{name}` is defined twice")
        if name in allowed.CONSTANT_CALLS and not isinstance(node, ast.ImportFrom):
            self.refuse(node, f"the name `{name}` is taken; choose another")

    def constant(self, targets: list[ast.expr], parts: list[ast.expr]) -> None:
        for part in parts:
            self.code(part, None)
        for target in targets:
            for each in target.elts if isinstance(target, ast.Tuple) else [target]:
                if not isinstance(each, ast.Name):
                    self.refuse(each, f"only a name can be assigned to here, since {ONLY}")
                self.define(each, each.id)
                self.constants.add(each.id)

    def head(self, node: ast.FunctionDef) -> None:
        """What Python evaluates when it defines a function."""
        for decorator in node.decorator_list:
            self.decorator(decorator)
        if len(node.decorator_list) != 1:
            self.refuse(node, f"`{node.name}` needs one decorator, @triton.jit, since {ONLY}", NO_HOST)
        taken = node.args
        if (
            taken.posonlyargs
            or taken.kwonlyargs
            or taken.vararg
            or taken.kwarg
            or vars(node).get("type_params")
        ):
            self.refuse(node, f"`{node.name}` can have only plain parameters")
        for parameter in taken.args:
            self.bind(parameter, parameter.arg)
        for part in [*(parameter.annotation for parameter in taken.args), *taken.defaults, node.returns]:
            if part:
                self.code(part, None)
        self.define(node, node.name)
        self.functions[node.name] = node

    def decorator(self, node: ast.expr) -> None:
        if self.path(node.func if isinstance(node, ast.Call) else node) != allowed.JIT:
            self.refuse(node, "this decorator would run Python, and only @triton.jit is allowed", NO_HOST)
        if not isinstance(node, ast.Call):
            return
        values = [keyword.value for keyword in node.keywords]
        parts = [part for value in values for part in getattr(value, "elts", [value])]
        is_plain = all(
            isinstance(each, ast.Constant) and re.fullmatch(r"\w+", str(each.value)) for each in parts
        )
        if (
            node.args
            or not is_plain
            or any(keyword.arg not in allowed.JIT_OPTIONS for keyword in node.keywords)
        ):
            self.refuse(node, f"@triton.jit takes only literals for {', '.join(sorted(allowed.JIT_OPTIONS))}")

    def path(self, node: ast.expr) -> str | None:
        """The dotted name of an import, or of something directly in an imported module."""
        if isinstance(node, ast.Name):
            return self.imports.get(node.id)
        if isinstance(node, ast.Attribute) and (module := self.path(node.value)) in allowed.MODULES:
            return f"{module}.{node.attr}"
        return None

    def code(self, node: ast.AST, local: set[str] | None) -> None:
        """`local` has the names of a function's body. It is `None` for what Python itself evaluates."""
        self.line = getattr(node, "lineno", self.line)
        if isinstance(node, ast.Name | ast.Attribute):
            return self.named(node, local)
        if local is None and not isinstance(node, CONSTANT_NODES):
            self.refuse(node, "this would run Python, and a constant, a default or an annotation may not")
        if not isinstance(node, BODY_NODES) or (isinstance(node, ast.AnnAssign) and not node.value):
            self.refuse(node, f"a jit function cannot hold Python's `{type(node).__name__}`")
        if isinstance(node, ast.Call):
            self.call(node, local)
        if isinstance(node, ast.Subscript) and getattr(node.value, "id", "") in self.functions.keys() - (
            local or ()
        ):
            self.refuse(node, "a jit function cannot launch a kernel", NO_HOST)
        if isinstance(node, ast.ListComp) and local is not None:
            first, *others = node.generators
            if others:
                self.refuse(node, "a comprehension can have only one `for`")
            self.code(first.iter, local)
            local = local | assigned(first.target)
        for child in ast.iter_child_nodes(node):
            self.code(child, local)

    def call(self, node: ast.Call, local: set[str] | None) -> None:
        callee = ast.unparse(node.func)[:80]
        if local is None and (self.path(node.func) or callee) not in allowed.CONSTANT_CALLS:
            help = "write the value itself, as in `LOG2E = tl.constexpr(1.4426950408889634)`"
            self.refuse(node, f"calling `{callee}` here would run Python", help)
        if any(
            keyword.arg is None or keyword.arg in ("_semantic", "_generator") for keyword in node.keywords
        ):
            self.refuse(node, "a call can have neither `**` nor Triton's private keywords")

    def named(self, node: ast.Name | ast.Attribute, local: set[str] | None) -> None:
        if not isinstance(node.ctx, ast.Load):
            if isinstance(node, ast.Attribute):
                self.refuse(node, "an attribute cannot be assigned to")
            return self.bind(node, node.id)
        if path := self.path(node):
            if not allowed.is_member(path):
                self.refuse(node, f"`{path}` is no operation or type of Triton's language", NO_HOST)
        elif isinstance(node, ast.Attribute):
            self.code(node.value, local)
            if node.attr not in allowed.ATTRIBUTES:
                self.refuse(node, f"`.{node.attr}` is no attribute of a Triton tensor, descriptor or type")
        elif not any(
            node.id in known for known in (local or (), self.constants, self.functions, allowed.BUILTINS)
        ):
            help = f"of Python's builtins, a kernel has only {', '.join(sorted(allowed.BUILTINS))}"
            self.refuse(node, f"`{node.id}` is not defined", help + "; pass a plan's names as arguments")
        elif node.id in allowed.RESERVED or node.id.startswith("__"):
            self.bind(node, node.id)


def assigned(node: ast.AST) -> set[str]:
    """The names that a statement makes local. A comprehension's are its own."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    children = () if isinstance(node, ast.ListComp) else ast.iter_child_nodes(node)
    return set().union(*map(assigned, children))
