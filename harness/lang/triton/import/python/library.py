"""The little of Python, Triton and PyTorch that constants and lists of configurations are made with."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from values import MOST_ITEMS, UNKNOWN, Config, Constexpr

#: By how their paths end. kopt compiles for NVIDIA's cards.
FACTS: dict[str, Any] = {
    ".get_current_target().backend": "cuda",
    "torch.version.hip": None,
    "torch.cuda.is_available()": True,
    "typing.TYPE_CHECKING": False,
    "math.pi": math.pi,
    "math.e": math.e,
    "math.inf": math.inf,
}


def product(*lists: Any) -> Any:
    return list(itertools.product(*lists)) if math.prod(map(len, lists)) <= MOST_ITEMS else UNKNOWN


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"builtins.{each.__name__}": each for each in (abs, bool, dict, float, int, len, list, range, tuple)},
    "builtins.max": max,
    "builtins.min": min,
    "builtins.zip": lambda *lists: list(zip(*lists)),  # noqa: B905
    **{f"math.{name}": getattr(math, name) for name in ("exp", "log", "log2", "sqrt", "ceil", "floor")},
    "itertools.product": product,
    "triton.Config": Config,
    "triton.runtime.Config": Config,
    "triton.runtime.autotuner.Config": Config,
    "triton.cdiv": lambda a, b: -(-a // b),
    "triton.next_power_of_2": lambda n: 1 << max(n - 1, 0).bit_length(),
    "triton.language.constexpr": lambda value: value if isinstance(value, Constexpr) else Constexpr(value),
}

#: Besides Triton's, the functions that are known to change nothing that they are given.
HARMLESS = {
    f"builtins.{name}" for name in "print repr str isinstance any all sum sorted set enumerate".split()
}
#: Decorators after which a function returns what it did before.
CACHES = ("functools.cache", "functools.lru_cache", "triton.constexpr_function")
#: Imports that cannot fail where a kernel runs.
SURE = ("triton", "triton.language", "triton.jit", "torch", "math", "os")

METHODS: dict[type, tuple[str, ...]] = {
    list: ("append", "extend"),
    dict: ("get", "items", "keys", "values", "copy", "update"),
    str: ("lower", "strip"),
}
