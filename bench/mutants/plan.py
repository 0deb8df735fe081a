"""Works out a kernel file's launch plan for one shape, without kopt."""

import re
from dataclasses import dataclass

from syntax import Names, Unsupported, evaluate, split

from workload import type_named

CARD = {"SM_COUNT": 108, "ARCH": 80, "MAX_SHARED": 163 * 1024}


@dataclass(frozen=True)
class Launch:
    function: str
    grid: str
    block: str
    shared: str
    arguments: list[str]
    condition: str


def dimensions(text: str, names: Names) -> list[int]:
    sizes = split(text[5:-1]) if text.startswith("dim3(") else [text]
    return [*(evaluate(size, names) for size in sizes), 1, 1][:3]


class Plan:
    def __init__(self, source: str) -> None:
        self.defaults: dict[str, int] = {}
        self.picks: list[tuple[str, dict[str, int]]] = []
        self.lets: dict[str, str] = {}
        self.scratch: list[tuple[str, str, str, bool]] = []
        self.launches: list[Launch] = []
        for word, statement in re.findall(r"^// kopt: (\w+) (.*)", source, re.MULTILINE):
            text, _, condition = statement.partition(" if ")
            self.add(word, text, condition or "1")

    def add(self, word: str, text: str, condition: str) -> None:
        name, _, value = text.partition(" = ")
        if word == "tune":
            self.defaults[name] = evaluate(split(value)[0], CARD)
        elif word == "let":
            self.lets[name] = value
        elif word == "pick":
            self.picks.append((condition, {k: int(v) for k, v in re.findall(r"(\w+) = (-?\d+)", text)}))
        elif word == "scratch" and (match := re.fullmatch(r"(.+) (\w+)\[(.*)\]( zeroed)?", text)):
            self.scratch.append((match[2], type_named(match[1]), match[3], bool(match[4])))
        elif word in ("launch", "prepare") and (match := re.fullmatch(r"(.+)<<<(.*)>>>\(([^{]*)\)", text)):
            grid, block, shared = [*split(match[2]), "0"][:3]
            self.launches.append(Launch(match[1], grid, block, shared, split(match[3]), condition))
        else:
            raise Unsupported(f"a `{word}` statement")

    def resolve(self, scalars: Names) -> tuple[dict[str, float], dict[str, int]]:
        """Every name's value, and the macros among them."""
        tuned = self.defaults
        for condition, picked in self.picks:
            if evaluate(condition, self.with_lets({**scalars, **tuned, **picked})):
                tuned = {**tuned, **picked}
                break
        constants = self.with_lets(tuned)
        macros = {name: int(value) for name, value in constants.items() if name not in CARD}
        return self.with_lets({**scalars, **tuned}), macros

    def with_lets(self, known: Names) -> dict[str, float]:
        names = {**CARD, **known}
        for name, text in self.lets.items():
            try:
                names[name] = evaluate(text, names)
            except KeyError:
                continue  # It depends on a scalar, so it is no macro.
        return names
