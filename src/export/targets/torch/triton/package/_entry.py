"""Launches a kernel through a short function, which gives its arguments the types that were checked.

Left alone, Triton would make a constant of any integer that is 1. Inductor would too, and would widen
floats, pass over annotations, and take a tensor that is given twice for two.
"""

from __future__ import annotations

import itertools
import linecache
from collections.abc import Callable, Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton import JITFunction
from triton.runtime.jit import KernelParam

from ._spec import Unserved
from ._terms import TOO_NARROW, Fixed, Launch

FLOAT, BOOL = "fp32", "u1"

made: dict[tuple, JITFunction] = {}
numbers = itertools.count()


def spelt(kind: str) -> str:
    """Triton's `fp32` is `tl.float32`."""
    if kind.startswith("*"):
        return f"tl.pointer_type({spelt(kind.lstrip('*k'))})"
    return repr(tl.str_to_ty(kind, None)).replace("triton.language", "tl")


def adapted(name: str, parameter: KernelParam, kind: type) -> tuple[str, str]:
    """How the entry declares an argument of this Python type, and how it passes it on."""
    stated = parameter.annotation_type
    is_free = not (stated or parameter.do_not_specialize)
    if parameter.is_constexpr or kind is type(None) or (kind is Fixed and is_free):
        return f"{name}: tl.constexpr", name
    if issubclass(kind, Tensor):
        return name, f"{name}.to({spelt(stated)})" if stated else name
    if stated := stated or {float: FLOAT, bool: BOOL}.get(kind):
        return f'{name}: "{stated}"', f"tl.cast({name}, {spelt(stated)})"
    return name, f"tl.core.to_tensor({name})" if kind in (int, Fixed, torch.SymInt) else name


def write(kernel: JITFunction, kinds: Sequence[type], firsts: Sequence[int]) -> JITFunction:
    """`firsts` has, for each argument, the place of the first that is the same tensor."""
    own, names = kernel.fn.__name__, [f"arg_{each.name}" for each in kernel.params]
    both = [adapted(names[first], *each) for first, *each in zip(firsts, kernel.params, kinds)]
    declared = ", ".join(each for at, (each, _) in enumerate(both) if firsts[at] == at)
    text = f"def {own}_entry({declared}):\n    {own}({', '.join(passed for _, passed in both)})\n"
    file, scope = f"<{__name__} {next(numbers)}>", {"__name__": __name__, "tl": tl, own: kernel}
    # Triton reads a function's text from there.
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    exec(compile(text, file, "exec", dont_inherit=True), scope)
    unhinted = {
        option: [name for name, each in zip(names, kernel.params) if getattr(each, option)]
        for option in ("do_not_specialize", "do_not_specialize_on_alignment")
    }
    entry = triton.jit(scope[f"{own}_entry"], debug=kernel.debug, **unhinted)
    stated = [(each.num, each.annotation_type) for each in kernel.params[: len(kinds)]]
    integers = [
        (at, tl.str_to_ty(kind, None)) for at, kind in stated if kind[:1] in ("i", "u") and kind != BOOL
    ]
    entry.limits = [(at, each.get_int_min_value(), each.get_int_max_value()) for at, each in integers]
    entry.fixed = [at for at, kind in enumerate(kinds) if kind is Fixed]
    return entry


def entered(launch: Launch, is_traced: bool = False) -> tuple[Callable, list]:
    """The function to launch, and its arguments."""
    kernel, given = launch.kernel, list(launch.arguments)
    # Triton's interpreter needs none.
    if not isinstance(kernel, JITFunction):
        return kernel, [int(each) if type(each) is Fixed else each for each in given]
    firsts = range(len(given))
    if is_traced:
        tensors = {id(each): at for at, each in reversed([*enumerate(given)]) if isinstance(each, Tensor)}
        firsts = tuple(tensors.get(id(each), at) for at, each in enumerate(given))
    key = kernel.fn, tuple(map(type, given)), firsts
    entry = made.get(key) or made.setdefault(key, write(kernel, *key[1:]))
    if not all(least <= given[at] <= most for at, least, most in entry.limits):
        raise Unserved(TOO_NARROW)
    for at in entry.fixed:
        given[at] = int(given[at])
    return entry, [each for at, each in enumerate(given) if firsts[at] == at] if is_traced else given
