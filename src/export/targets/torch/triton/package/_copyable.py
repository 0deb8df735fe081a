"""Inductor copies a kernel's text into a file of its own, with only some of the globals that it names."""

from __future__ import annotations

import dis
import math
from types import ModuleType

import triton.language as tl
from triton import JITFunction

# What that file imports.
IMPORTED = {"triton": "triton", "tl": "triton.language", "libdevice": "triton.language.extra.libdevice"}


def has_literal(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(has_literal, value))
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or isinstance(value, (int, str, tl.dtype))


def is_copyable(kernel: object, callers: frozenset[str] = frozenset()) -> bool:
    """A kernel of Triton's interpreter is not."""
    if not isinstance(kernel, JITFunction) or "\\" in kernel.src:
        return False
    known, seen = kernel.fn.__globals__, callers | {kernel.fn.__name__}
    named = {each.argval for each in dis.Bytecode(kernel.fn) if each.opname == "LOAD_GLOBAL"}
    for name in named & set(known) - seen:
        value = known[name]
        if isinstance(value, ModuleType):
            holds = IMPORTED.get(name) == value.__name__
        elif isinstance(value, JITFunction):
            # Its copy has the name in its `def`, and is not imported.
            holds = name == value.fn.__name__ and is_copyable(value, seen)
        elif isinstance(value, tl.constexpr):
            holds = has_literal(value.value)
        else:
            holds = callable(value) and getattr(value, "__module__", "").startswith("triton")
        if not holds:
            return False
    return True
