"""Reads a file, and those of its project that it imports from, into what each of their names stands for."""

from __future__ import annotations

import ast
from pathlib import Path
from typing import Any

from branches import has_rival, leaves
from expressions import MISFITS, bound
from imports import Imports
from library import CACHES
from values import (
    UNKNOWN,
    Class,
    Constexpr,
    Function,
    Module,
    Named,
    Refusal,
    Scope,
    operate,
    stored_in,
)

#: A function that has one of these is not followed.
INTRICATE = (ast.Nonlocal, ast.NamedExpr, ast.Yield, ast.YieldFrom)


class Leave(Exception):
    """A `return`, with its value, a `break`, a `continue`, or a statement that may do any of these."""


class Reader(Imports):
    def read(self, file: Path, text: str) -> Module:
        try:
            tree = ast.parse(text, file.name)
        except (SyntaxError, ValueError) as error:
            raise Refusal(f"it is not valid Python: {error}") from error
        module = self.modules[file] = Module(file, text.split("\n"), tree, is_users=not self.modules)
        self.changes.scan(module)
        count = len(self.guesses)
        try:
            self.follow(tree.body, module, None)
        except Leave as stray:
            raise Refusal(
                f"{module.place(stray.args[0])} has a `return`, a `break` or a `continue` out of place"
            ) from stray
        # They bear on some of its names, and not on all that imports it.
        del self.guesses[count:]
        return module

    def run(self, function: Function, arguments: list[Any], named: Scope) -> Any:
        node, module, parameters = function.node, function.module, function.node.args
        decorators = (getattr(each, "func", each) for each in getattr(node, "decorator_list", []))
        paths = [getattr(self.value(each, module, function.outer), "path", "") for each in decorators]
        if set(paths) - set(CACHES) or any(isinstance(each, INTRICATE) for each in ast.walk(node)):
            raise TypeError("only running it would tell what it does")
        names = [each.arg for each in (*parameters.posonlyargs, *parameters.args)]
        scope = dict(function.outer)
        scope.update({each.arg: UNKNOWN for each in ast.walk(parameters) if isinstance(each, ast.arg)})
        scope.update(zip(reversed(names), reversed(function.defaults)))  # noqa: B905
        scope.update(zip(names, arguments), **named)  # noqa: B905
        declared = [*names, *(each.arg for each in parameters.kwonlyargs)]
        unnamed = [*arguments[len(names) :], *(named[key] for key in named if key not in declared)]
        self.doubts.cast_on(unnamed, module.place(node))
        if isinstance(node, ast.Lambda):
            return self.value(node.body, module, scope)
        try:
            self.follow(node.body, module, scope)
        except Leave as leave:
            if not isinstance(leave.args[0], ast.Return):
                raise TypeError("only running it would tell where it ends") from leave
            return leave.args[1]
        return None

    def follow(self, body: list[ast.stmt], module: Module, local: Scope | None) -> None:
        """`local` is absent at the top of a file."""
        names = module.names if local is None else local
        for statement in body:
            self.step()
            count = len(self.guesses)
            try:
                self.take(statement, module, local)
            except MISFITS:
                self.doubts.cast_by(statement, module, local or {})
                names.update(dict.fromkeys(stored_in(statement), UNKNOWN))
                if leaves(statement):
                    raise Leave(statement, UNKNOWN) from None
                self.guesses += [module.place(statement)] if local is None else []
            if local is None and len(self.guesses) > count:
                self.doubts.cast_by(statement, module, {}, is_lost=False)
                if not isinstance(statement, (ast.If, ast.Try)):
                    module.guessed.update(dict.fromkeys(stored_in(statement), self.guesses[-1]))

    def guess(self, taken: list[ast.stmt], statement: ast.stmt, module: Module, local: Scope | None) -> None:
        """Follows one branch, where another may be the one that runs."""
        earlier = {name: self.lookup(name, module) for name in module.names.keys() & stored_in(statement)}
        self.follow(taken, module, local)
        others = [each for each in ast.iter_child_nodes(statement) if each not in taken]
        # What only this branch defines would otherwise not exist at all.
        for name in stored_in(statement) if local is None else ():
            value = module.names.get(name)
            is_rebound = earlier.get(name, value) != value and not (
                earlier[name] is None and isinstance(value, (Function, Named))
            )
            if (
                is_rebound
                or has_rival(name, value, others)
                or self.starred(name, module) not in (UNKNOWN, value, Named(f"builtins.{name}"))
            ):
                module.guessed[name] = module.place(statement)

    def take(self, statement: ast.stmt, module: Module, local: Scope | None) -> None:
        names, scope = (module.names, {}) if local is None else (local, local)

        def of(node: ast.expr) -> Any:
            return self.value(node, module, scope)

        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            self.take_import(statement, module, names)
        elif isinstance(statement, ast.FunctionDef):
            names[statement.name] = self.define(statement, module, scope)
        elif isinstance(statement, ast.ClassDef) and local is None:
            names[statement.name], module.classes[statement.name] = UNKNOWN, Class(statement, module)
            for part in ast.iter_child_nodes(statement):
                if not isinstance(part, ast.FunctionDef):
                    self.doubts.cast_by(part, module, scope)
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
            old = of(statement.target)
            new = operate(statement.op, old, of(statement.value))
            # These change in place, and so under each of their names.
            if isinstance(old, list):
                old[:], new = new, old
            elif isinstance(old, dict):
                old.update(new)
                new = old
            names.update(bound(statement.target, new))
        elif isinstance(statement, ast.If):
            count = len(self.guesses)
            taken = statement.body if self.holds(statement.test, module, scope) else statement.orelse
            if len(self.guesses) > count:
                self.guess(taken, statement, module, local)
            else:
                self.follow(taken, module, local)
        elif isinstance(statement, ast.Try):
            taken = statement.body + statement.orelse + statement.finalbody
            if statement.handlers and not all(self.cannot_fail(each, module) for each in statement.body):
                self.guesses.append(module.place(statement))
                self.guess(taken, statement, module, local)
            else:
                self.follow(taken, module, local)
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
                    if not isinstance(leave.args[0], ast.Continue):
                        raise TypeError("only running it would tell where it ends") from leave
            else:
                self.follow(statement.orelse, module, local)
        elif isinstance(statement, (ast.Return, ast.Break, ast.Continue)):
            result = getattr(statement, "value", None)
            raise Leave(statement, result and of(result))
        elif isinstance(statement, (ast.Expr, ast.Assert)):
            of(statement.value if isinstance(statement, ast.Expr) else statement.test)
        elif not isinstance(statement, (ast.Pass, ast.AnnAssign)):
            raise TypeError("only running it would tell what it does")

    def define(self, node: ast.FunctionDef, module: Module, scope: Scope) -> Function:
        function, count = self.function(node, module, scope), len(self.guesses)
        for decorator in node.decorator_list:
            call = decorator if isinstance(decorator, ast.Call) else None
            path = getattr(self.value(call.func if call else decorator, module, scope), "path", "")
            if call and path.endswith((".autotune", ".heuristics")):
                keywords = (each.value for each in call.keywords if each.arg in ("configs", "values"))
                given = [*call.args, *keywords]
                function.settings[call] = self.value(given[0], module, scope) if given else UNKNOWN
                function.configs = function.settings[call] if path.endswith(".autotune") else function.configs
            elif path not in CACHES and not path.startswith("triton."):
                self.doubts.cast_by(decorator, module, scope)
                self.doubts.cast_on([function], module.place(decorator))
        function.guesses = tuple(dict.fromkeys(self.guesses[count:]))
        del self.guesses[count:]
        return function
