"""How a part's tensors lie in memory. Views outside it make its arguments and results contiguous."""

from dataclasses import dataclass

from torch import Tensor
from torch.fx import Node

from .kinds import CAST, CONSTANTS, REDUCTIONS, RESHAPES, SPLITS, VIEWS, Kind, name_of, named, tensors_in
from .shapes import Shape, count, is_row_major, is_tensor, memory_order, shape_of, sizes_in

CHANNELS_LAST = [0, 2, 3, 1]


@dataclass(frozen=True)
class Layout:
    """From a tensor of the graph to the contiguous one that stands for it."""

    order: tuple[int, ...]
    # Whether all axes but the last then become one.
    is_flattened: bool

    @classmethod
    def of(cls, node: Node, is_flat: bool, is_image: bool) -> "Layout":
        rank = len(shape_of(node))
        order = CHANNELS_LAST if is_image and rank == 4 else memory_order(node) or range(rank)
        return cls(tuple(order), is_flat and rank > 2)

    @property
    def is_permuted(self) -> bool:
        return list(self.order) != sorted(self.order)

    def shape(self, node: Node) -> Shape:
        permuted = tuple(shape_of(node)[axis] for axis in self.order)
        return flattened(permuted) if self.is_flattened else permuted

    def apply(self, tensor: Tensor) -> Tensor:
        tensor = tensor.permute(self.order)
        return (tensor.flatten(0, -2) if self.is_flattened else tensor).contiguous()


def turned_images(kinds: dict[Node, Kind]) -> set[Node]:
    """The tensors around convolutions that Inductor keeps channels last, though the graph does not say so."""

    def is_image(node: Node) -> bool:
        return is_tensor(node) and len(shape_of(node)) == 4 and node.op == "call_function"

    def passes_on(node: Node) -> bool:
        return kinds[node] is Kind.POINTWISE or name_of(node) in (CAST, "cat", "constant_pad_nd")

    found: set[Node] = set()
    due = [each for node in kinds if name_of(node) == "convolution" for each in (node, node.args[0])]
    while due:
        node = due.pop()
        if node not in found and is_image(node):
            found.add(node)
            due += [*filter(passes_on, node.users), *(tensors_in(node) if passes_on(node) else ())]
    return {node for node in found if is_row_major(node) and name_of(node) not in VIEWS}


def flattened(shape: Shape) -> Shape:
    return (count(shape[:-1]), shape[-1]) if len(shape) > 2 else shape


def reduced_axes(node: Node) -> list[int]:
    rank, axes = len(shape_of(node.args[0])), named(node).get("dim")
    return sorted(each % max(rank, 1) for each in ([axes] if isinstance(axes, int) else axes or range(rank)))


def can_flatten(steps: list[Node], taken: list[Node], results: list[Node], kinds: dict[Node, Kind]) -> bool:
    """Whether it computes the same on matrices, so that batches and lengths are just rows."""

    def allows(node: Node) -> bool:
        name, shape, operands = name_of(node), shape_of(node), [shape_of(each) for each in tensors_in(node)]
        if max(map(len, [shape, *operands])) <= 2 or name in (*RESHAPES, *CONSTANTS, CAST, "getitem"):
            return True
        if kinds[node] is Kind.POINTWISE or name in ("expand", "clone"):
            return all(count(each[:-1]) in (1, count(shape[:-1])) for each in operands)
        last = len(operands[0]) - 1
        if name in REDUCTIONS and name not in ("argmax", "argmin"):
            is_by_row = reduced_axes(node) == [last] and named(node)["keepdim"]
            return is_by_row or reduced_axes(node) in (list(range(last)), list(range(last + 1)))
        if name == "slice" and shape == operands[0]:
            return True
        return name in (*SPLITS, "slice", "cat") and named(node)["dim"] in (-1, last)

    def can_unflatten(node: Node) -> bool:
        """A reshape can infer only one size."""
        unknown = [each for each in shape_of(node)[:-1] if not isinstance(each, int)]
        holders = [*node.graph.find_nodes(op="placeholder"), *taken] if len(unknown) > 1 else []
        return len([each for each in unknown if not any(each in sizes_in(one) for one in holders)]) <= 1

    ends = [each for each in taken + results if len(shape_of(each)) > 2]
    return all(map(allows, steps)) and all(map(is_row_major, ends)) and all(map(can_unflatten, ends))
