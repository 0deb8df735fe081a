"""Questions about a node's tensor. None of them adds a guard on a symbolic size."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

# An integer or a sympy expression. Either compares by its form.
Size = Any
Shape = tuple[Size, ...]


def size_of(value: Any) -> Size:
    value = value.meta["val"] if isinstance(value, Node) else value
    if not isinstance(value, torch.SymInt):
        return value
    return int(value.node.expr) if value.node.expr.is_number else value.node.expr


def hint(value: Any) -> int:
    """What a size was when the graph was traced."""
    value = value.meta["val"] if isinstance(value, Node) else value
    return int(value.node.hint if isinstance(value, torch.SymInt) else value)


def tensor_of(node: Node) -> Tensor:
    """For a node with several results, the first."""
    value = node.meta["val"]
    return value if isinstance(value, Tensor) else value[0]


def is_tensor(value: object) -> bool:
    return isinstance(value, Node) and isinstance(value.meta.get("val"), Tensor)


def shape_of(node: Node) -> Shape:
    return tuple(map(size_of, tensor_of(node).shape))


def count(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def memory_order(node: Node) -> list[int] | None:
    """The axes from the outermost to the innermost, or None if the tensor has gaps or repeats."""
    tensor = tensor_of(node)
    sizes, strides = [hint(each) for each in tensor.shape], [hint(each) for each in tensor.stride()]
    long = [axis for axis, size in enumerate(sizes) if size != 1]
    ordered = sorted(long, key=lambda axis: -strides[axis])
    if any(
        strides[axis] != count(sizes[each] for each in ordered[at + 1 :]) for at, axis in enumerate(ordered)
    ):
        return None
    places = dict(zip(long, ordered, strict=True))
    return [places.get(axis, axis) for axis in range(len(sizes))]


def is_row_major(node: Node) -> bool:
    return memory_order(node) == list(range(len(shape_of(node))))


def sizes_in(node: Node) -> Shape:
    """The sizes that can be read from it."""
    if is_tensor(node):
        return shape_of(node)
    return (size_of(node),) if isinstance(node.meta.get("val"), torch.SymInt) else ()


def shares_memory(one: Node, other: Node) -> bool:
    return bool(tensor_of(one).untyped_storage()._cdata == tensor_of(other).untyped_storage()._cdata)


def inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
