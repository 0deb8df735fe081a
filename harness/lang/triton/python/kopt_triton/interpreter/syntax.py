"""Gives Python's own constructs the meaning that Triton's compiler gives them.

The interpreter leaves them to Python, where a loop's index never wraps and `//` rounds it down, and where
`and` of two masks is just the second.
"""

import ast
import builtins
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import triton.language as tl
from triton.runtime.interpreter import ASTTransformer, interpreter_semantic

from .faults import Lacking

unwrap = tl.core._unwrap_if_constexpr


def kopt_assigned(value: Any) -> Any:
    return (
        interpreter_semantic.to_tensor(value, False)
        if isinstance(unwrap(value), int | float)
        else unwrap(value)
    )


def kopt_logical(is_or: bool, *operands: Callable[[], Any]) -> Any:
    """Only a constant cuts the evaluation short."""
    tensors, value = [], None
    for operand in operands:
        value = unwrap(operand())
        if isinstance(value, tl.tensor):
            tensors.append(value)
        elif bool(value) == is_or:
            return value
    join = interpreter_semantic.logical_or if is_or else interpreter_semantic.logical_and
    return functools.reduce(join, tensors) if tensors else value


def kopt_not(value: Any) -> Any:
    return interpreter_semantic.not_(value) if isinstance(value, tl.tensor) else not value


def kopt_condition(value: Any) -> Any:
    """The interpreter takes a block for true. The compiler allows none, but here a reduction has them."""
    if isinstance(value, tl.tensor) and value.handle.data.size != 1:
        raise Lacking("an `if` in the function of a reduction or scan, in place of tl.where")
    return value


def loop(
    arg1: Any, arg2: Any = None, step: Any = None, *_hints: Any, **_named_hints: Any
) -> Iterator[tl.tensor]:
    bounds = [*((0, arg1) if arg2 is None else (arg1, arg2)), 1 if step is None else step]
    types = (interpreter_semantic.to_tensor(each).dtype for each in bounds)
    dtype = functools.reduce(interpreter_semantic.integer_promote_impl, types)
    return (interpreter_semantic.scalar_constant(at, dtype) for at in range(*map(operator.index, bounds)))


def extreme(name: str, elementwise: str) -> Callable[..., Any]:
    def of(*values: Any, **options: Any) -> Any:
        if any(isinstance(each, tl.tensor) for each in values):
            return functools.reduce(functools.partial(getattr(tl, elementwise), **options), values)
        return getattr(builtins, name)(*values)

    return of


# What the rewritten functions call.
HELPERS = {each.__name__: each for each in (kopt_assigned, kopt_logical, kopt_not, kopt_condition)}
# What Python's own names mean in a kernel.
BUILT_INS = {
    "range": loop,
    "min": extreme("min", "minimum"),
    "max": extreme("max", "maximum"),
    "print": lambda *_, **__: None,
}


def call(helper: Callable[..., Any], *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(helper.__name__, ast.Load()), list(arguments), [])


class Transformer(ASTTransformer):
    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple):
            node.value.elts = [call(kopt_assigned, each) for each in node.value.elts]
        else:
            node.value = call(kopt_assigned, node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        self.generic_visit(node)
        if node.value and not ast.unparse(node.annotation).endswith("constexpr"):
            node.value = call(kopt_assigned, node.value)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        nothing = ast.arguments([], [], None, [], [], None, [])
        operands = [ast.Lambda(nothing, self.visit(each)) for each in node.values]
        return call(kopt_logical, ast.Constant(isinstance(node.op, ast.Or)), *operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return call(kopt_not, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_If(self, node: ast.If | ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        node.test = call(kopt_condition, node.test)
        return node

    visit_IfExp = visit_If

    def visit_Assert(self, _: ast.Assert) -> ast.AST:
        """A compiled kernel has none, outside Triton's debug mode."""
        return ast.Pass()
