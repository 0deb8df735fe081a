"""Works out an expression from its syntax tree. It calls nothing but the functions of `library`."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from typing import Any

from library import FACTS, FUNCTIONS, METHODS
from values import UNKNOWN, Config, Function, Module, Named, Refusal, bounded, operate

MOST_STEPS = 2_000_000
#: What an operation on values of the wrong kind raises.
MISFITS = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, RecursionError)

Scope = dict[str, Any]


class Expressions:
    def __init__(self) -> None:
        self.steps = 0
        #: The place of each condition that could not be decided, as often as a value has rested on it.
        self.guesses: list[str] = []

    def imported(self, value: Any) -> Any:
        """What a name from another file of the project stands for. Anything else stays as it is."""
        raise NotImplementedError

    def run(self, function: Function, arguments: list[Any], named: Scope) -> Any:
        raise NotImplementedError

    def step(self, count: int = 1) -> None:
        self.steps += count
        if self.steps > MOST_STEPS:
            raise Refusal(
                "its constants take too long to work out\nhelp: move the kernels to a file of their own"
            )

    def lookup(self, name: str, module: Module) -> Any:
        if name in module.guessed:
            self.guesses.append(module.guessed[name])
        if name in module.names:
            return self.imported(module.names[name])
        for star in module.starred:
            if (found := self.imported(Named(f"{star}.{name}"))) != Named(f"{star}.{name}"):
                return found
        return Named(f"builtins.{name}") if hasattr(builtins, name) else UNKNOWN

    def holds(self, test: ast.expr, module: Module, scope: Scope) -> bool:
        """A condition that cannot be decided is taken to hold, since the usual case tends to come first."""
        value = self.value(test, module, scope)
        if isinstance(value, Named):
            self.guesses.append(module.place(test))
        return bool(value)

    def value(self, node: ast.expr, module: Module, scope: Scope) -> Any:
        self.step()
        try:
            value = bounded(self.compute(node, module, scope))
        except MISFITS:
            return UNKNOWN
        if not isinstance(value, Named):
            return value
        if value.path == "os.environ":
            self.guesses.append(module.place(node))
            return {}
        return next((fact for end, fact in FACTS.items() if value.path.endswith(end)), value)

    def compute(self, node: ast.expr, module: Module, scope: Scope) -> Any:
        def of(part: ast.expr) -> Any:
            return self.value(part, module, scope)

        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return scope[node.id] if node.id in scope else self.lookup(node.id, module)
        if isinstance(node, (ast.List, ast.Tuple, ast.Set)):
            items = self.items(node.elts, module, scope)
            return tuple(items) if isinstance(node, ast.Tuple) else items
        if isinstance(node, ast.Dict):
            parts = [{of(key): of(item)} if key else of(item) for key, item in zip(node.keys, node.values)]  # noqa: B905
            return {key: item for part in parts for key, item in part.items()}
        if isinstance(node, (ast.ListComp, ast.GeneratorExp)):
            return [self.value(node.elt, module, each) for each in self.loops(node.generators, module, scope)]
        if isinstance(node, ast.UnaryOp):
            return operate(node.op, of(node.operand))
        if isinstance(node, ast.BinOp):
            return operate(node.op, of(node.left), of(node.right))
        if isinstance(node, ast.Compare):
            sides = [of(side) for side in (node.left, *node.comparators)]
            return settle([operate(sign, *sides[at : at + 2]) for at, sign in enumerate(node.ops)], False)
        if isinstance(node, ast.BoolOp):
            return settle([of(part) for part in node.values], isinstance(node.op, ast.Or))
        if isinstance(node, ast.IfExp):
            return of(node.body if self.holds(node.test, module, scope) else node.orelse)
        if isinstance(node, ast.Subscript):
            return of(node.value)[of(node.slice)]
        if isinstance(node, ast.Slice):
            return slice(*(part and of(part) for part in (node.lower, node.upper, node.step)))
        if isinstance(node, ast.Attribute):
            owner = of(node.value)
            if isinstance(owner, Named) and owner != UNKNOWN:
                return self.imported(Named(f"{owner.path}.{node.attr}"))
            return vars(owner)[node.attr] if isinstance(owner, Config) else UNKNOWN
        if isinstance(node, ast.Lambda):
            return Function(node, module, scope)
        return self.call(node, module, scope) if isinstance(node, ast.Call) else UNKNOWN

    def items(self, nodes: list[ast.expr], module: Module, scope: Scope) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self.value(node.value, module, scope)
            else:
                items.append(self.value(node, module, scope))
        return items

    def loops(self, loops: list[ast.comprehension], module: Module, scope: Scope) -> Iterator[Scope]:
        if not loops:
            yield scope
            return
        for item in self.value(loops[0].iter, module, scope):
            self.step()
            inner = {**scope, **bound(loops[0].target, item)}
            if all(self.holds(test, module, inner) for test in loops[0].ifs):
                yield from self.loops(loops[1:], module, inner)

    def call(self, node: ast.Call, module: Module, scope: Scope) -> Any:
        arguments = self.items(node.args, module, scope)
        named: Scope = {}
        for keyword in node.keywords:
            value = self.value(keyword.value, module, scope)
            named.update({keyword.arg: value} if keyword.arg else value)
        if isinstance(node.func, ast.Attribute):
            owner = self.value(node.func.value, module, scope)
            if node.func.attr in METHODS.get(type(owner), ()):
                self.step(sum(len(each) for each in arguments if isinstance(each, (list, tuple, range))))
                return getattr(owner, node.func.attr)(*arguments, **named)
        callee = self.value(node.func, module, scope)
        if isinstance(callee, Function):
            return self.run(callee, arguments, named)
        if callee.path == "builtins.filter":
            return [item for item in arguments[1] if self.run(arguments[0], [item], {})]
        if callee.path == "os.getenv":
            self.guesses.append(module.place(node))
            return [*arguments, named.get("default")][1]
        if callee.path in FUNCTIONS:
            is_unknown = callee.path.startswith("builtins.") and any(
                isinstance(each, Named) for each in arguments
            )
            return UNKNOWN if is_unknown else FUNCTIONS[callee.path](*arguments, **named)
        return UNKNOWN if callee == UNKNOWN else Named(f"{callee.path}()")


def settle(values: list[Any], deciding: bool) -> Any:
    """`or` if a true value is deciding, and otherwise `and`."""
    known = [value for value in values if not isinstance(value, Named)]
    return next(
        (each for each in known if bool(each) == deciding), values[-1] if known == values else UNKNOWN
    )


def bound(target: ast.expr, value: Any) -> Scope:
    if isinstance(target, ast.Name):
        return {target.id: value}
    if not isinstance(target, (ast.Tuple, ast.List)) or len(target.elts) != len(value):
        raise ValueError("it cannot be unpacked")
    return {
        name: item for at, part in enumerate(target.elts) for name, item in bound(part, value[at]).items()
    }
