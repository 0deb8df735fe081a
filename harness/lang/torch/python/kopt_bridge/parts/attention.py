"""Finds the call of `scaled_dot_product_attention` that led to one of PyTorch's attention kernels."""

import math
from dataclasses import dataclass

import torch
from torch.fx import Node

from .kinds import name_of, named, tensors_in
from .shapes import shape_of, tensor_of

# What PyTorch may put for False in a boolean mask that it gives cuDNN: the least half, or that in bfloat16.
CUDNN_MASKED = (-65504, -65536)


@dataclass
class Attention:
    query: Node
    key: Node
    value: Node
    mask: Node | None
    is_causal: bool
    scale: float | None

    @classmethod
    def of(cls, node: Node) -> "Attention":
        given = named(node)
        key, value = before_repeats(given["key"]), before_repeats(given["value"])
        return cls(given["query"], key, value, mask_of(node), given["is_causal"], given["scale"])

    def operands(self) -> list[Node]:
        return [self.query, self.key, self.value, *([self.mask] if self.mask else [])]

    def preparation(self, node: Node) -> set[Node]:
        """What lies between these operands and the kernel."""
        stops = self.operands()
        between = {each for each in tensors_in(node) if each not in stops}
        return between.union(*map(self.preparation, between))


def behind(node: Node, *names: str) -> Node | None:
    """What these operations, the last first, were applied to."""
    for name in names:
        if name_of(node).replace("_unsafe_view", "view").replace("reshape", "view") != name:
            return None
        node = node.args[0]
    return node


def before_repeats(node: Node) -> Node:
    """Grouped-query attention repeats each head of the keys and values."""
    source = behind(node, "view", "clone", "expand", "unsqueeze")
    if not source or len(shape_of(source)) != 4:
        return node
    (batch, heads, *rest), repeated = shape_of(source), shape_of(node.args[0])
    is_repeat = (
        repeated == (batch, heads, repeated[2], *rest) and shape_of(node.args[0].args[0].args[0])[2] == 1
    )
    return source if is_repeat and shape_of(node) == (batch, heads * repeated[2], *rest) else node


def mask_of(attention: Node) -> Node | None:
    given, masked = named(attention), (-math.inf, *CUDNN_MASKED * ("cudnn" in name_of(attention)))
    mask = given.get("attn_mask") or given.get("attn_bias")
    return mask and plain_mask(mask, masked)


def plain_mask(node: Node, masked: tuple[float, ...]) -> Node:
    """PyTorch turns a boolean mask into 0 and one of `masked`, pads its rows, and expands it."""
    if name_of(node) == "expand" and len(shape_of(node.args[0])) == 4:
        if shape_of(node.args[0])[-1] == shape_of(node)[-1]:
            return plain_mask(node.args[0], masked)
    if (source := behind(node, "slice", "constant_pad_nd")) and shape_of(source) == shape_of(node):
        padding = node.args[0].args[1]
        if len(padding) == 2 and padding[0] == 0 and not named(node)["start"] and named(node)["step"] == 1:
            return plain_mask(source, masked)
    if name_of(node) == "where" and constant(node.args[1]) == 0 and constant(node.args[2]) in masked:
        if tensor_of(node.args[0]).dtype == torch.bool and shape_of(node.args[0]) == shape_of(node):
            return plain_mask(node.args[0], masked)
    return node


def constant(node: object) -> object:
    if isinstance(node, Node) and name_of(node) in ("full", "scalar_tensor"):
        return node.args[name_of(node) == "full"]
    return node
