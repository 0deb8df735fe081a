"""Whether a kernel serves a part at the sizes that its graph will be called with."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import SymInt, Tensor
from torch.fx import Graph

from ._kernel import Kernel

Size = "int | SymInt"


def afresh(fakes: list, size: Callable[[Size], Size]) -> list:
    """Contiguous, as the kernel will get them, and with each size as `size` gives it."""

    def made(value: Tensor | Size) -> Tensor | Size:
        if not isinstance(value, Tensor):
            return size(value)
        with value.fake_mode:
            return torch.empty([*map(size, value.shape)], dtype=value.dtype, device=value.device)

    return [*map(made, fakes)]


def symbols(fakes: list) -> list[SymInt]:
    sizes = [size for each in fakes for size in (each.shape if isinstance(each, Tensor) else [each])]
    return [each for each in sizes if isinstance(each, SymInt) and each.node.expr.free_symbols]


def is_marked(symbol: SymInt) -> bool:
    """Whether the program has said that sizes must stay general, in which case a guard on one is an error."""
    contexts = [each.symbolic_context for each in symbol.node.shape_env.tracked_fakes or []]
    constraints = [each for context in contexts for each in getattr(context, "constraint_sizes", None) or []]
    return any(each is not None and not each.warn_only for each in constraints)


def refusal(kernel: Kernel, fakes: list, graph: Graph) -> str | None:
    symbolic = symbols(fakes)
    if any(each.node.hint is None for each in symbolic):
        return "its sizes depend on a tensor's values"
    is_backward = any(each.name.startswith("tangents") for each in graph.find_nodes(op="placeholder"))
    # By now, nothing would check a guard.
    if not symbolic or is_backward or symbolic[0].node.shape_env.frozen:
        return kernel.refusal(
            afresh(fakes, lambda size: size.node.hint if isinstance(size, SymInt) else size)
        )
    if is_marked(symbolic[0]):
        return "the program marks a size as dynamic"
    return kernel.refusal(afresh(fakes, lambda size: size))
