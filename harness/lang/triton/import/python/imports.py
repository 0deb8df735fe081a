"""Finds the files of a project that another imports from."""

from __future__ import annotations

import ast
from pathlib import Path
from typing import Any

from expressions import Expressions
from library import SURE
from values import Module, Named, Scope, looks_jitted, stored_in

MOST_BYTES = 1 << 20


class Imports(Expressions):
    def __init__(self, file: Path, folders: list[Path]) -> None:
        super().__init__()
        self.modules: dict[Path, Module] = {}
        top = file.parent
        while (top.parent / "__init__.py").is_file() and top.parent != top:
            top = top.parent
        #: Each folder that modules are found in, and the one that they must lie in.
        self.roots = [(file.parent, top), (top.parent, top), *((folder, folder) for folder in folders)]

    def read(self, file: Path, text: str) -> Module:
        raise NotImplementedError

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

    def paths_of(self, statement: ast.Import | ast.ImportFrom, module: Module) -> dict[ast.alias, str]:
        above = []
        if isinstance(statement, ast.ImportFrom):
            above = [*self.package_of(module, statement.level), *filter(None, [statement.module])]
        return {alias: ".".join([*above, alias.name]) for alias in statement.names}

    def package_of(self, module: Module, level: int) -> list[str]:
        """What the dots of a relative import stand for."""
        if not level or level > len(module.file.parents):
            return []
        folder = module.file.parents[level - 1]
        roots = (root for root, _ in self.roots if root == folder or root in folder.parents)
        return list(folder.relative_to(next(roots, folder)).parts)

    def take_import(self, statement: ast.Import | ast.ImportFrom, module: Module, names: Scope) -> None:
        for alias, path in self.paths_of(statement, module).items():
            package = path.rpartition(".")[0]
            # What it imports may change other files, so that is read at once.
            source = (self.module_named(path) or self.module_named(package)) if module.is_users else None
            if alias.name != "*":
                is_whole = alias.asname or isinstance(statement, ast.ImportFrom)
                names[stored_in(alias)[0]] = Named(path if is_whole else path.split(".")[0])
                continue
            module.starred.append(package)
            source = source or (self.module_named(package) if module.names else None)
            for name, value in module.names.items():
                theirs = Named(f"{package}.{name}")
                is_clash = self.imported(theirs) not in (theirs, self.imported(value))
                if is_clash if source else not isinstance(value, Named):
                    module.guessed[name] = module.place(statement)

    def cannot_fail(self, statement: ast.stmt, module: Module) -> bool:
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            paths = self.paths_of(statement, module).values()
            return all(path in SURE or self.imported(Named(path)) != Named(path) for path in paths)
        is_literal = isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Constant)
        return is_literal or looks_jitted(statement)
