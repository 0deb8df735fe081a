"""Finds the names that code may rebind from afar, wherever it stands and whenever it runs."""

from __future__ import annotations

import ast
from typing import Any

from values import Constexpr, Module, Named, stored_in

#: What an object's own methods call it.
SELVES = ("self", "cls", "ctx")
#: What holds a kernel's code, or the values of its decorators.
KERNEL_PARTS = {"src", "configs", "values", "__defaults__", "__code__", "_unsafe_update_src"}
EVERY = "*"
#: Besides one file, these are where a name can be changed.
ANYWHERE, IMPORTED, TRITON = "any file", "any file but the user's", "Triton"


def chain(node: ast.AST) -> list[str]:
    """`a.b[0].c` has a, b and c."""
    if isinstance(node, (ast.Attribute, ast.Subscript)):
        return chain(node.value) + ([node.attr] if isinstance(node, ast.Attribute) else [])
    return chain(node.func) if isinstance(node, ast.Call) else [getattr(node, "id", "")]


def opens_the_file(node: ast.AST, parent: ast.AST) -> bool:
    """Whether it can reach any of a file's names, by a string."""
    if isinstance(node, ast.Subscript):
        return chain(node)[-1] == "modules" and chain(node.slice) == ["__name__"]
    if isinstance(node, ast.Attribute):
        return node.attr in ("__globals__", "f_globals")
    is_read = isinstance(parent, ast.Compare) or (
        isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Load)
    )
    called = getattr(node.func, "id", "") if isinstance(node, ast.Call) else ""
    return called in ("exec", "eval") or (called == "globals" and not is_read)


def attribute_set_by(node: ast.AST) -> list[str]:
    """As a chain, which ends with `EVERY` if the attribute has no plain name."""
    if isinstance(node, ast.Attribute):
        is_open = node.attr == "__dict__"
        return (
            [*chain(node.value), EVERY] if is_open else [] if isinstance(node.ctx, ast.Load) else chain(node)
        )
    if isinstance(node, ast.Call) and node.args and chain(node.func) in (["setattr"], ["delattr"], ["vars"]):
        name = node.args[1] if node.args[1:] else None
        return [*chain(node.args[0]), str(name.value) if isinstance(name, ast.Constant) else EVERY]
    return []


def at_the_top(node: ast.AST) -> list[ast.AST]:
    """All that is in no function's body."""
    inner = [node.args] if isinstance(node, (ast.FunctionDef, ast.Lambda)) else ast.iter_child_nodes(node)
    return [node, *(each for child in inner for each in at_the_top(child))]


class Changes:
    def __init__(self) -> None:
        #: For where a name is, and the name, the place of what changes it.
        self.places: dict[tuple[Module | str, str], str] = {}

    def scan(self, module: Module) -> None:
        def note(within: Module | str, name: str, node: ast.AST) -> None:
            self.places.setdefault((within, name), module.place(node))

        nodes = list(ast.walk(module.tree))
        packages = {
            stored_in(alias)[0]: (getattr(node, "module", None) or alias.name).split(".")[0]
            for node in nodes
            if isinstance(node, (ast.Import, ast.ImportFrom))
            for alias in node.names
        }
        functions = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        for node in at_the_top(module.tree):
            if isinstance(node, ast.NamedExpr):
                note(module, node.target.id, node)
            if isinstance(node, ast.Call) and chain(node.func) in (["vars"], ["locals"]) and not node.args:
                note(module, EVERY, node)
        for parent, node in ((each, child) for each in nodes for child in ast.iter_child_nodes(each)):
            if isinstance(node, ast.Global):
                for name in set(node.names) & set(stored_in(*ast.iter_child_nodes(parent))):
                    note(module, name, node)
                # In a nested block, what the function assigns is not at hand.
                for name in () if isinstance(parent, ast.FunctionDef) else node.names:
                    note(module, name, node)
            if opens_the_file(node, parent):
                note(module, EVERY, node)
            is_change = isinstance(node, ast.Call) or isinstance(getattr(node, "ctx", None), ast.Store)
            root, *parts = attribute_set_by(node) or chain(node)
            if is_change and root in functions and KERNEL_PARTS.intersection(parts):
                note(module, root, node)
            if not attribute_set_by(node) or root in SELVES or packages.get(root) == "torch":
                continue
            if parts[-1] == "value":
                note(ANYWHERE if module.is_users else module, ".value", node)
            if packages.get(root) == "triton":
                note(TRITON, parts[-1], node)
            elif root in packages and (module.is_users or parts[-1] != EVERY):
                note(ANYWHERE, parts[-1], node)
            elif module.is_users:
                note(IMPORTED, parts[-1], node)

    def of_name(self, name: str, value: Any, module: Module) -> str | None:
        names = [name, *([] if isinstance(value, Named) else [EVERY])]
        names += [".value"] if isinstance(value, Constexpr) else []
        around: list[Module | str] = [module, ANYWHERE, *([] if module.is_users else [IMPORTED])]
        found = (self.places.get((within, each)) for within in around for each in names)
        return next(filter(None, found), None)

    def of_tritons(self, attribute: str) -> str | None:
        return self.places.get((TRITON, attribute)) or self.places.get((TRITON, EVERY))
