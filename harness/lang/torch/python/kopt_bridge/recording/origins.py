"""Which nodes of a kept graph each of Inductor's kernels computes."""

import operator
from typing import Any

from torch import fx

# In a node's `custom` metadata, which Inductor's rewrites hand on to the nodes that they make.
TAG = "kopt_node"


def name_of(node: fx.Node | None) -> str:
    """Of the kept node that this one is, or else leads to."""
    while node is not None and TAG not in node.meta.get("custom", {}):
        node = next(iter(node.users), None)
    return str(node.meta["custom"][TAG]) if node else ""


def hand_on(replace: Any, old: fx.Node, replace_with: Any, *args: Any, **kwargs: Any) -> Any:
    """A node that takes another's place takes its tag too, which not all of Inductor's rewrites see to."""
    if isinstance(replace_with, fx.Node) and TAG in old.meta.get("custom", {}):
        replace_with.meta["custom"] = {TAG: old.meta["custom"][TAG], **replace_with.meta.get("custom", {})}
    return replace(old, replace_with, *args, **kwargs)


def origins_of(scheduled: Any) -> list[fx.Node]:
    """In the graph's order."""
    found = scheduled.node.get_origins() if scheduled.node else ()
    return sorted(node for node in found if node.op == "call_function")


def result_of(scheduled: Any, libraries: set[fx.Node]) -> fx.Node | None:
    """What is stored only once a library's operator asks for it has that operator among its origins."""
    origins = origins_of(scheduled)
    own = [
        node
        for node in origins
        if not (
            node in libraries or node.target is operator.getitem or getattr(node.target, "is_view", False)
        )
    ]
    return max(origins if scheduled.is_extern() or not own else own, default=None)


def shares_of(scheduled: Any, libraries: set[fx.Node]) -> dict[str, float]:
    """A fused kernel's time goes to what it stores or reduces, by their bytes. What it inlines is free."""
    weights: dict[str, float] = {}
    for each in scheduled.get_nodes():
        name = name_of(result_of(each, libraries))
        try:
            moved = each.get_read_write_buffers_sizes()
        # Its sizes may depend on values.
        except (RuntimeError, TypeError):
            moved = 0
        weights[name] = weights.get(name, 0) + max(moved, 1)
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}
