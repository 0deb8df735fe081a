"""Finds attention's masks that depend on no input, and that are causal or hide nothing.

While it is being compiled, a library such as transformers cannot look at its mask, and so always passes one.
Attention then takes about twice as long as when it is told that it is causal.
"""

import functools
import operator

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg
from torch.utils._python_dispatch import _disable_current_modes

from .attention import mask_of
from .kinds import ATTENTIONS, name_of, named
from .shapes import tensor_of

# Dropping them is tried and kept as a kernel is, under this name, which no kernel can have.
MASKS = "attention-mask"
# What such operators give may differ from one call to the next.
UNSTEADY = ("empty", "rand", "seed")


def is_attention(node: Node) -> bool:
    return name_of(node).removesuffix("_backward") in ATTENTIONS


def has_backward(graph: Graph) -> bool:
    return any(is_attention(node) and name_of(node) not in ATTENTIONS for node in graph.nodes)


def is_steady(node: Node) -> bool:
    if node.target is operator.getitem:
        return True
    name = name_of(node)
    return bool(name) and not (
        any(word in name for word in UNSTEADY)
        or node.target._schema.is_mutable
        or torch.Tag.nondeterministic_seeded in node.target.tags
    )


def value_of(mask: Node) -> Tensor | None:
    """None if it depends on an input, which a dynamic size is too."""
    needed = {mask}
    for node in reversed(mask.graph.nodes):
        if node in needed:
            if not is_steady(node):
                return None
            needed.update(node.all_input_nodes)
    values: dict[Node, Tensor] = {}
    for node in sorted(needed):
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        values[node] = node.target(*args, **kwargs)
    return values[mask]


def as_causal(mask: Node) -> bool | None:
    """The `is_causal` that does the same, if any."""
    with _disable_current_modes(), torch.no_grad():
        value = value_of(mask)
        if value is None:
            return None
        if value.dtype == torch.bool:
            seen = value
        elif ((seen := value == 0) | (value <= torch.finfo(value.dtype).min)).logical_not().any():
            return None
        if seen.all():
            return False
        # The kernels differ in which corner a causal mask starts from.
        is_square = seen.dim() > 1 and seen.shape[-2] == seen.shape[-1]
        return (is_square and bool((seen == torch.ones_like(seen).tril()).all())) or None


def masks_in(graph: Graph) -> dict[Node, Node]:
    return {node: mask for node in graph.nodes if is_attention(node) and (mask := mask_of(node))}


def has_dynamic_mask(graph: Graph) -> bool:
    sizes = (size for mask in masks_in(graph).values() for size in tensor_of(mask).shape)
    return any(isinstance(size, torch.SymInt) for size in sizes)


def keeps_order(attention: Node) -> bool:
    """A causal kernel may hide scores before it scales them, which then gives NaN."""
    scale = named(attention)["scale"]
    return scale is None or (isinstance(scale, (int, float)) and scale > 0)


def needless_masks(graph: Graph) -> dict[Node, bool]:
    """Each attention that has one, with whether it is causal."""
    judge = functools.cache(as_causal)
    found = {node: judge(mask) for node, mask in masks_in(graph).items() if keeps_order(node)}
    return {node: is_causal for node, is_causal in found.items() if is_causal is not None}


def drop_masks(graph: Graph) -> None:
    for node, is_causal in needless_masks(graph).items():
        given = named(node)
        given["attn_mask" if "attn_mask" in given else "attn_bias"] = None
        given["is_causal"] = given["is_causal"] or is_causal
        schema = node.target._schema.arguments
        node.args = tuple(given[each.name] for each in schema if not each.kwarg_only)
        node.kwargs = {each.name: given[each.name] for each in schema if each.kwarg_only}
