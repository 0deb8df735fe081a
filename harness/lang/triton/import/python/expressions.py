"""Works out an expression from its syntax tree. It calls nothing but the functions of `library`."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from typing import Any

from changes import Changes
from doubts import Doubts
from library import FACTS, FUNCTIONS, HARMLESS, METHODS
from values import UNKNOWN, Config, Function, Module, Named, Refusal, Scope, bounded, operate

MOST_STEPS = 2_000_000
#: What an operation on values of the wrong kind raises.
MISFITS = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, RecursionError)


class Expressions:
    def __init__(self) -> None:
        self.steps = 0
        #: The place of each condition that could not be decided, as often as a value has rested on it.
        self.guesses: list[str] = []
        self.changes, self.doubts = Changes(), Doubts(self.peek)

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
        value = self.imported(module.names[name]) if name in module.names else self.starred(name, module)
        if place := self.changes.of_name(name, value, module):
            self.guesses.append(place)
            return value if isinstance(value, Function) else UNKNOWN
        return value

    def starred(self, name: str, module: Module) -> Any:
        """A name that the file itself does not bind."""
        paths = (Named(f"{star}.{name}") for star in module.starred)
        found = [value for path in paths if (value := self.imported(path)) != path]
        if found:
            return found[0] if all(each == found[0] for each in found) else UNKNOWN
        return Named(f"builtins.{name}") if hasattr(builtins, name) else UNKNOWN

    def peek(self, node: ast.AST, module: Module, scope: Scope) -> Any:
        """What a name stands for. It follows only the user's imports, or it would read a whole project."""
        if isinstance(node, ast.Name) and node.id not in scope and node.id in module.classes:
            return module.classes[node.id]
        if not isinstance(node, ast.Attribute):
            name = getattr(node, "id", "")
            if name in scope or not module.is_users:
                return scope.get(name, module.names.get(name))
        count = len(self.guesses)
        if isinstance(node, ast.Attribute):
            owner = self.peek(node.value, module, scope)
            is_followed = isinstance(owner, Named) and module.is_users
            value = self.imported(Named(f"{owner.path}.{node.attr}")) if is_followed else None
        else:
            value = self.lookup(name, module)
        del self.guesses[count:]
        return value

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
            self.doubts.cast_by(node, module, scope)
            return UNKNOWN
        if doubt := self.doubts.of(value):
            self.guesses.append(doubt.place)
            return UNKNOWN if doubt.is_lost else value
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
            return {known(key): item for part in parts for key, item in part.items()}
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
            return self.either(node, module, scope)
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
            if isinstance(owner, (list, dict)):
                raise TypeError("a method that is not known may change it")
            return vars(owner)[node.attr] if isinstance(owner, Config) else UNKNOWN
        if isinstance(node, ast.Lambda):
            return self.function(node, module, scope)
        if isinstance(node, ast.Call):
            return self.call(node, module, scope)
        if not isinstance(node, ast.JoinedStr):
            raise TypeError("only running it would tell what it does")
        self.items(
            [each.value for each in node.values if isinstance(each, ast.FormattedValue)], module, scope
        )
        return UNKNOWN

    def function(self, node: ast.FunctionDef | ast.Lambda, module: Module, scope: Scope) -> Function:
        defaults = []
        for default in node.args.defaults:
            count, value = len(self.guesses), self.value(default, module, scope)
            defaults.append(UNKNOWN if self.guesses[count:] else value)
            del self.guesses[count:]
        return Function(node, module, scope, defaults)

    def either(self, node: ast.BoolOp, module: Module, scope: Scope) -> Any:
        deciding, values = isinstance(node.op, ast.Or), list[Any]()
        for part in node.values:
            may_be_skipped = any(isinstance(each, Named) for each in values)
            values.append(self.value(part, module, scope))
            if may_be_skipped and any(isinstance(each, ast.Call) for each in ast.walk(part)):
                self.doubts.cast_by(part, module, scope, is_lost=False)
            if not isinstance(values[-1], Named) and bool(values[-1]) == deciding:
                # After a part that is not known, only its truth is sure.
                return UNKNOWN if may_be_skipped and not isinstance(values[-1], bool) else values[-1]
        return settle(values, deciding)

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
                if node.func.attr == "get":
                    known(arguments[0])
                return getattr(owner, node.func.attr)(*arguments, **named)
        callee = self.value(node.func, module, scope)
        if isinstance(callee, Function):
            return self.run(callee, arguments, named)
        if callee.path == "builtins.filter":
            verdicts = [(item, self.run(arguments[0], [item], {})) for item in arguments[1]]
            self.guesses += [module.place(node) for _, kept in verdicts if isinstance(kept, Named)]
            return [item for item, kept in verdicts if kept]
        if callee.path == "os.getenv":
            self.guesses.append(module.place(node))
            return [*arguments, named.get("default")][1]
        if callee.path in FUNCTIONS:
            is_unknown = callee.path.startswith("builtins.") and any(
                isinstance(each, Named) for each in arguments
            )
            return UNKNOWN if is_unknown else FUNCTIONS[callee.path](*arguments, **named)
        given = [*arguments, *named.values()]
        if callee.path in HARMLESS or callee.path.startswith("triton."):
            given = [each for each in given if isinstance(each, Function)]
        self.doubts.cast_on(given, module.place(node))
        self.doubts.cast_by(node.func, module, scope)
        return UNKNOWN if callee == UNKNOWN else Named(f"{callee.path}()")


def known(key: Any) -> Any:
    """A key that is not known may equal any other."""
    if key == UNKNOWN or (isinstance(key, Named) and "(" in key.path):
        raise KeyError(key)
    return key


def settle(values: list[Any], deciding: bool) -> Any:
    """`or` if a true value is deciding, and otherwise `and`."""
    sure = [value for value in values if not isinstance(value, Named)]
    return next((each for each in sure if bool(each) == deciding), values[-1] if sure == values else UNKNOWN)


def bound(target: ast.expr, value: Any) -> Scope:
    if isinstance(target, ast.Name):
        return {target.id: value}
    if not isinstance(target, (ast.Tuple, ast.List)) or len(target.elts) != len(value):
        raise ValueError("it cannot be unpacked")
    return {
        name: item for at, part in enumerate(target.elts) for name, item in bound(part, value[at]).items()
    }
