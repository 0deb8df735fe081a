"""Tells a file that has nothing to cut from one that has. The compiler's screen is what judges either."""

from __future__ import annotations

import ast
import re

from values import stored_in

IMPORT = re.compile(r"triton(\.(jit|cdiv|next_power_of_2|language[.\w]*))?|__future__\.annotations")
DECORATOR = re.compile(r"(\w+\.)?jit(\((?!.*\b(repr|launch_metadata)=).*\))?")
CALL = re.compile(r"([.\w]+\.)?(constexpr|pointer_type|cdiv|next_power_of_2)|float|int|min|max")
COMPUTED = (ast.Dict, ast.Set, ast.Subscript, ast.comprehension, ast.Lambda, ast.NamedExpr, ast.JoinedStr)


def is_plain(text: str) -> bool:
    """One that is no Python counts as plain, since the compiler has the better words for that."""
    try:
        body = ast.parse(text).body
    except (SyntaxError, ValueError):
        return True
    defined = stored_in(*(each for each in body if not isinstance(each, ast.Import)))
    return len(defined) == len(set(defined)) and all(map(is_device_code, body))


def is_device_code(node: ast.stmt) -> bool:
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        package = f"{'.' * node.level}{node.module}." if isinstance(node, ast.ImportFrom) else ""
        return all(IMPORT.fullmatch(package + alias.name) for alias in node.names)
    if isinstance(node, ast.FunctionDef):
        decorators = [ast.unparse(each) for each in node.decorator_list]
        return len(decorators) == 1 and bool(DECORATOR.fullmatch(decorators[0])) and is_written_out(node.args)
    if isinstance(node, (ast.Assign, ast.AnnAssign)):
        return is_written_out(node)
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def is_written_out(node: ast.AST) -> bool:
    return not any(
        isinstance(each, COMPUTED)
        or (isinstance(each, ast.Attribute) and not isinstance(each.ctx, ast.Load))
        or (isinstance(each, ast.Call) and not CALL.fullmatch(ast.unparse(each.func)))
        for each in ast.walk(node)
    )
