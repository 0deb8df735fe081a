"""What follows from taking one branch of an `if` or a `try` where only running the file would choose."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from changes import at_the_top
from values import Function, Named, looks_jitted, stored_in


def last_word(path: str) -> str:
    """Older releases of Triton have libdevice as `math`."""
    return path.rpartition(".")[2].replace("math", "libdevice")


def has_rival(name: str, value: Any, others: Sequence[ast.AST]) -> bool:
    """Whether the branches not taken would have a kernel compute something else by this name."""
    is_tritons = isinstance(value, Named) and value.path.startswith("triton")
    is_device_code = is_tritons or (isinstance(value, Function) and looks_jitted(value.node))
    for node in (node for other in others for node in at_the_top(other)):
        if not isinstance(node, ast.stmt) or name not in stored_in(node):
            continue
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            paths = [
                ".".join(filter(None, [getattr(node, "module", ""), alias.name]))
                for alias in node.names
                if name in stored_in(alias)
            ]
            is_same = is_tritons and all(
                path.startswith("triton") and last_word(path) == last_word(value.path) for path in paths
            )
        elif isinstance(node, ast.Assign):
            is_same = is_device_code and ast.unparse(node.value) == "None"
        elif isinstance(node, ast.FunctionDef):
            is_same = is_device_code and not looks_jitted(node)
        else:
            is_same = isinstance(node, (ast.If, ast.Try))
        if not is_same:
            return True
    return False


def leaves(node: ast.AST, kinds: tuple[type, ...] = (ast.Return, ast.Break, ast.Continue)) -> bool:
    """Whether what comes after it may be skipped."""
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
        return False
    inner = (ast.Return,) if isinstance(node, (ast.For, ast.While)) else kinds
    return isinstance(node, kinds) or any(leaves(child, inner) for child in ast.iter_child_nodes(node))
