"""Reads a file, and those of its project that it imports from, into what each of their names stands for."""

from __future__ import annotations

import ast
from pathlib import Path
from typing import Any

from expressions import MISFITS, Expressions, Scope, bound
from values import UNKNOWN, Constexpr, Function, Module, Named, Refusal, operate, stored_in

MOST_BYTES = 1 << 20


class Leave(Exception):
    """A `return`, with its value, or a `break` or a `continue`."""


class Reader(Expressions):
    def __init__(self, file: Path, folders: list[Path]) -> None:
        super().__init__()
        self.modules: dict[Path, Module] = {}
        top = file.parent
        while (top.parent / "__init__.py").is_file() and top.parent != top:
            top = top.parent
        #: Each folder that modules are found in, and the one that they must lie in.
        self.roots = [(file.parent, top), (top.parent, top), *((folder, folder) for folder in folders)]

    def read(self, file: Path, text: str) -> Module:
        try:
            tree = ast.parse(text, file.name)
        except (SyntaxError, ValueError) as error:
            raise Refusal(f"it is not valid Python: {error}") from error
        module = self.modules[file] = Module(file, text.split("\n"), tree)
        try:
            self.follow(tree.body, module, None)
        except Leave as stray:
            raise Refusal(
                f"{file.name} has a `{type(stray.args[0]).__name__.lower()}` out of place"
            ) from stray
        return module

    def module_named(self, path: str) -> Module | None:
        """Only the project's own, so Triton and PyTorch are never read."""
        if path.split(".")[0] in ("", "triton", "torch") or "(" in path:
            return None
        for root, within in self.roots:
            stem = root.joinpath(*path.split("."))
            for file in (stem.with_suffix(".py").resolve(), (stem / "__init__.py").resolve()):
                if file in self.modules:
                    return self.modules[file]
                if file.is_file() and within in file.parents and file.stat().st_size <= MOST_BYTES:
                    return self.read(file, file.read_text("utf-8-sig", "replace"))
        return None

    def imported(self, value: Any) -> Any:
        if not isinstance(value, Named):
            return value
        path, _, name = value.path.rpartition(".")
        module = self.module_named(path)
        return self.lookup(name, module) if module and module.names.get(name, value) != value else value

    def run(self, function: Function, arguments: list[Any], named: Scope) -> Any:
        module, parameters = function.module, function.node.args
        names = [each.arg for each in (*parameters.posonlyargs, *parameters.args)]
        defaults = dict(zip(reversed(names), reversed(parameters.defaults)))  # noqa: B905
        scope = dict(function.outer)
        scope.update({each.arg: UNKNOWN for each in ast.walk(parameters) if isinstance(each, ast.arg)})
        scope.update(
            {name: self.value(default, module, function.outer) for name, default in defaults.items()}
        )
        scope.update(zip(names, arguments), **named)  # noqa: B905
        if isinstance(function.node, ast.Lambda):
            return self.value(function.node.body, module, scope)
        try:
            self.follow(function.node.body, module, scope)
        except Leave as leave:
            return leave.args[1]
        return None

    def follow(self, body: list[ast.stmt], module: Module, local: Scope | None) -> None:
        """`local` is absent at the top of a file."""
        names = module.names if local is None else local
        for statement in body:
            self.step()
            earlier, count = set(names), len(self.guesses)
            try:
                self.take(statement, module, local)
            except MISFITS:
                names.update(dict.fromkeys(changed_by(statement), UNKNOWN))
            if local is not None:
                continue
            if isinstance(statement, ast.If) and len(self.guesses) > count:
                # What only its first branch defines would otherwise not exist at all.
                others = earlier.union(*map(stored_in, statement.orelse))
                module.guessed.update(
                    dict.fromkeys(others.intersection(stored_in(statement)), module.place(statement))
                )
            elif not isinstance(statement, (ast.If, ast.Try)) and len(self.guesses) > count:
                module.guessed.update(dict.fromkeys(changed_by(statement), self.guesses[-1]))

    def take(self, statement: ast.stmt, module: Module, local: Scope | None) -> None:
        names, scope = (module.names, {}) if local is None else (local, local)

        def of(node: ast.expr) -> Any:
            return self.value(node, module, scope)

        if isinstance(statement, ast.Import):
            for alias in statement.names:
                names[stored_in(alias)[0]] = Named(alias.name if alias.asname else alias.name.split(".")[0])
        elif isinstance(statement, ast.ImportFrom):
            path = ".".join([*self.package_of(module, statement.level), *filter(None, [statement.module])])
            module.starred += [path for alias in statement.names if alias.name == "*"]
            names.update({stored_in(alias)[0]: Named(f"{path}.{alias.name}") for alias in statement.names})
        elif isinstance(statement, ast.FunctionDef):
            names[statement.name] = self.define(statement, module, scope)
        elif isinstance(statement, ast.Assign):
            value = of(statement.value)
            for target in statement.targets:
                names.update(bound(target, value))
        elif isinstance(statement, ast.AnnAssign) and statement.value:
            value, is_constant = (
                of(statement.value),
                of(statement.annotation) == Named("triton.language.constexpr"),
            )
            wraps = is_constant and not isinstance(value, Constexpr)
            names.update(bound(statement.target, Constexpr(value) if wraps else value))
        elif isinstance(statement, ast.AugAssign):
            names.update(
                bound(statement.target, operate(statement.op, of(statement.target), of(statement.value)))
            )
        elif isinstance(statement, ast.If):
            self.follow(
                statement.body if self.holds(statement.test, module, scope) else statement.orelse,
                module,
                local,
            )
        elif isinstance(statement, ast.Try):
            self.follow(statement.body + statement.orelse + statement.finalbody, module, local)
        elif isinstance(statement, ast.For):
            for item in of(statement.iter):
                names.update(bound(statement.target, item))
                try:
                    self.follow(statement.body, module, local)
                except Leave as leave:
                    if isinstance(leave.args[0], ast.Break):
                        break
                    if isinstance(leave.args[0], ast.Return):
                        raise
        elif isinstance(statement, (ast.Return, ast.Break, ast.Continue)):
            result = getattr(statement, "value", None)
            raise Leave(statement, result and of(result))
        elif not isinstance(statement, ast.Expr):
            raise TypeError("only running it would tell what it does")
        elif changed_by(statement) and of(statement.value) == UNKNOWN:
            raise TypeError("it changes a value in a way that is not known")

    def define(self, node: ast.FunctionDef, module: Module, scope: Scope) -> Function:
        function, count = Function(node, module, scope), len(self.guesses)
        for call in (each for each in node.decorator_list if isinstance(each, ast.Call)):
            if getattr(self.value(call.func, module, scope), "path", "").endswith(".autotune"):
                given = [*call.args, *(each.value for each in call.keywords if each.arg == "configs")]
                function.configs = self.value(given[0], module, scope) if given else UNKNOWN
        function.guesses = tuple(dict.fromkeys(self.guesses[count:]))
        del self.guesses[count:]
        return function

    def package_of(self, module: Module, level: int) -> list[str]:
        """What the dots of a relative import stand for."""
        if not level or level > len(module.file.parents):
            return []
        folder = module.file.parents[level - 1]
        roots = (root for root, _ in self.roots if root == folder or root in folder.parents)
        return list(folder.relative_to(next(roots, folder)).parts)


def changed_by(statement: ast.stmt) -> list[str]:
    """The names that it binds, and those whose values it may alter, as `configs.append(...)` does."""
    if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
        return [statement.name]
    names = stored_in(statement)
    for node in ast.walk(statement):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            node = node.value.func
            if not isinstance(node, ast.Attribute) or node.attr not in (
                "append",
                "extend",
                "update",
                "remove",
                "pop",
            ):
                continue
        elif not isinstance(node, ast.Subscript) or isinstance(node.ctx, ast.Load):
            continue
        names += [node.value.id] if isinstance(node.value, ast.Name) else []
    return names
