"""Masks that are spread along the keys by `expand`, as transformers makes them for an encoder.

A card's attention kernels take no such mask, so PyTorch falls back on products and a softmax in float32.
That is decided as the graph is broken into ATen's operators, so this works on Dynamo's graph, before then.
"""

import torch
from torch import Tensor
from torch.fx import Graph, Node

ATTENTION = torch.nn.functional.scaled_dot_product_attention


def spread_masks(graph: Graph) -> dict[Node, Node]:
    """Each call of attention that has one, with its mask."""
    found = {}
    for node in graph.find_nodes(op="call_function", target=ATTENTION):
        mask = node.args[3] if node.args[3:] else node.kwargs.get("attn_mask")
        value = mask.meta.get("example_value") if isinstance(mask, Node) else None
        # A stride of 0 is never a symbol.
        if isinstance(value, Tensor) and any(type(each) is int and each == 0 for each in value.stride()[-1:]):
            found[node] = mask
    return found


def fill_masks(graph: Graph) -> None:
    for node, mask in spread_masks(graph).items():
        with graph.inserting_before(node):
            node.replace_input_with(mask, graph.call_method("contiguous", (mask,)))


def is_of_attention(node: Node) -> bool:
    """Whether an ATen node was made by a call of attention."""
    return any(source is ATTENTION for _, source in node.meta.get("source_fn_stack", ()))
