"""The little of C that the benchmark reads: brackets, comments and integer expressions."""

import operator
import re
from collections.abc import Callable, Mapping
from functools import cache

Names = Mapping[str, float]
Expression = Callable[[Names], int]


def divide(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# From the loosest to the tightest.
LEVELS: list[dict[str, Callable[[int, int], int]]] = [
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"<<": operator.lshift, ">>": operator.rshift},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": divide, "%": lambda a, b: a - divide(a, b) * b},
]
FUNCTIONS: dict[str, Callable[..., int]] = {
    "ceil_div": lambda a, b: -(-a // b),
    "min": min,
    "max": max,
    "next_pow2": lambda a: 1 << max(a - 1, 0).bit_length(),
}


class Unsupported(Exception):
    """The benchmark's own driver cannot run this kernel or workload."""


class Parser:
    def __init__(self, text: str) -> None:
        self.tokens = [*re.findall(r"\w+|<<|>>|[<>=!]=|&&|\|\||\S", text), ""]

    def take(self, token: str) -> bool:
        found = self.tokens[0] == token
        if found:
            self.tokens.pop(0)
        return found

    def conditional(self) -> Expression:
        test = self.binary(0)
        if not self.take("?"):
            return test
        yes, _, no = self.conditional(), self.take(":"), self.conditional()
        return lambda names: yes(names) if test(names) else no(names)

    def binary(self, level: int) -> Expression:
        if level == len(LEVELS):
            return self.operand()
        left = self.binary(level + 1)
        while self.tokens[0] in LEVELS[level]:
            left = applied(LEVELS[level][self.tokens.pop(0)], left, self.binary(level + 1))
        return left

    def operand(self) -> Expression:
        token = self.tokens.pop(0)
        if token in ("-", "!"):
            return applied(operator.neg if token == "-" else operator.not_, self.operand())
        if token == "(":
            inner, _ = self.conditional(), self.take(")")
            return inner
        if token in FUNCTIONS and self.take("("):
            arguments = [self.conditional()]
            while self.take(","):
                arguments.append(self.conditional())
            self.take(")")
            return applied(FUNCTIONS[token], *arguments)
        if token.isdigit():
            return lambda _: int(token)
        if token.isidentifier():
            return lambda names: int(names[token])
        raise Unsupported(f"`{token}` in an expression")


def applied(function: Callable[..., int], *arguments: Expression) -> Expression:
    return lambda names: int(function(*[argument(names) for argument in arguments]))


@cache
def parse(text: str) -> Expression:
    parser = Parser(text)
    expression = parser.conditional()
    if parser.tokens != [""]:
        raise Unsupported(f"the expression `{text}`")
    return expression


def evaluate(size: str | int, names: Names) -> int:
    return size if isinstance(size, int) else parse(size)(names)


def end_of(text: str, start: int, stops: str = ",;") -> int:
    """Where the expression at `start` ends: at one of `stops`, or at a bracket that it did not open."""
    depth = 0
    for at in range(start, len(text)):
        depth += (text[at] in "([{") - (text[at] in ")]}")
        if depth < 0 or (depth == 0 and text[at] in stops):
            return at
    return len(text)


def split(text: str) -> list[str]:
    """Splits at the commas that are outside brackets."""
    end = end_of(text, 0, ",")
    return [text[:end].strip(), *(split(text[end + 1 :]) if end < len(text) else [])]


def without_comments(source: str) -> str:
    """Keeps the launch plan, and every line's number."""
    return re.sub(r" *//(?! kopt:).*", "", source)
