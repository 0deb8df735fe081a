"""What each node of a graph is to the cutter."""

import operator
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils import _pytree as pytree

from .shapes import count, hint, is_tensor, shape_of, tensor_of


class Kind(Enum):
    # A view, a widening cast or a constant. It costs nothing, so every part that reads it has its own copy.
    FREE = auto()
    POINTWISE = auto()
    REDUCTION = auto()
    MOVEMENT = auto()
    PRODUCT = auto()
    CONVOLUTION = auto()
    ATTENTION = auto()
    # An input, a size, or an operation that stays the compiler's.
    OTHER = auto()


LIGHT = (Kind.POINTWISE, Kind.REDUCTION, Kind.MOVEMENT)
HEAVY = (Kind.PRODUCT, Kind.CONVOLUTION, Kind.ATTENTION)
CAST = "convert_element_type"
RESHAPES = ("view", "reshape", "_unsafe_view", "unsqueeze", "squeeze", "alias")
SPLITS = ("split", "split_with_sizes")
VIEWS = (*RESHAPES, *SPLITS, "permute", "expand", "slice", "select")
CONSTANTS = ("full", "iota", "scalar_tensor")
REDUCTIONS = ("sum", "mean", "amax", "amin", "var_mean", "var", "any", "argmax", "argmin")
# These touch only some elements of their first operand.
INDEXING = ("index", "_unsafe_index", "embedding", "gather", "index_put")
MOVEMENTS = (*INDEXING, "cat", "constant_pad_nd", "slice_scatter", "select_scatter", "avg_pool2d", "cumsum")
PRODUCTS = ("mm", "addmm", "bmm")
ATTENTIONS = tuple(
    f"_scaled_dot_product_{name}"
    for name in ("flash_attention", "efficient_attention", "cudnn_attention", "flash_attention_for_cpu")
)
# Up to here a product waits for its weights, so it can afford to compute its other operand in every block.
FEW_ROWS = 16


def name_of(node: Node) -> str:
    """Empty unless it is `getitem` or one of PyTorch's own operators."""
    if node.target is operator.getitem:
        return "getitem"
    is_own = getattr(node.target, "namespace", "") in ("aten", "prims") and hasattr(node.target, "_schema")
    return str(node.target.overloadpacket.__name__) if is_own else ""


def named(node: Node) -> dict[str, Any]:
    """All of an operator's arguments by name, with their defaults."""
    schema = node.target._schema.arguments
    given = dict(zip((each.name for each in schema), node.args, strict=False)) | dict(node.kwargs)
    return {each.name: given.get(each.name, each.default_value) for each in schema}


def is_usable(node: Node) -> bool:
    """Whether its tensors are plain, on one device, and of sizes that were known when it was traced."""

    def is_known(size: object) -> bool:
        return isinstance(size, int) or (isinstance(size, torch.SymInt) and size.node.hint is not None)

    def is_plain(value: object) -> bool:
        if not isinstance(value, Tensor):
            return is_known(value)
        is_real = value.layout == torch.strided and not value.is_complex()
        return is_real and all(is_known(size) and hint(size) > 0 for size in value.shape)

    own = pytree.tree_leaves(node.meta.get("val"))
    values = own[:1] + pytree.tree_leaves([each.meta.get("val") for each in node.all_input_nodes])
    devices = {each.device for each in values if isinstance(each, Tensor)}
    return bool(own) and isinstance(own[0], Tensor) and all(map(is_plain, values)) and len(devices) == 1


def classify(node: Node, known: dict[Node, Kind]) -> Kind:
    name = name_of(node)
    if name == "getitem":
        return known[node.args[0]] if is_tensor(node) else Kind.OTHER
    if not name or not is_usable(node):
        return Kind.OTHER
    if name in ATTENTIONS:
        # A backward pass needs the statistics of the very kernel that PyTorch chose.
        is_alone = all(user.args[1] == 0 for user in node.users if user.users)
        given = named(node)
        # The kernels differ in which corner a causal mask starts from.
        is_plain = not given["is_causal"] or shape_of(given["query"])[-2] == shape_of(given["key"])[-2]
        return Kind.ATTENTION if is_alone and is_plain and not given["dropout_p"] else Kind.OTHER
    if name in VIEWS and node.target is not torch.ops.aten.view.dtype or name in CONSTANTS or widens(node):
        return Kind.FREE
    if name in PRODUCTS:
        return Kind.PRODUCT if shape_of(left_of(node))[-1] != 1 else Kind.MOVEMENT
    if name == "convolution":
        return Kind.CONVOLUTION
    if name in REDUCTIONS:
        return Kind.REDUCTION
    if name == "index_put" and named(node)["accumulate"]:
        return Kind.OTHER
    if name in MOVEMENTS or name == "clone":
        return Kind.MOVEMENT
    tags, is_aten = node.target.tags, node.target.namespace == "aten"
    is_pure = torch.Tag.nondeterministic_seeded not in tags and not node.target._schema.is_mutable
    is_pointwise = is_aten and torch.Tag.pointwise in tags and is_pure and is_tensor(node)
    return Kind.POINTWISE if is_pointwise or name in (CAST, "fma") else Kind.OTHER


def kinds_of(graph: torch.fx.Graph) -> dict[Node, Kind]:
    kinds: dict[Node, Kind] = {}
    drawn: set[Node] = set()
    has_written = False
    for node in graph.nodes:
        # Nothing may move past a write, so all from the first write on is left alone.
        has_written |= getattr(getattr(node.target, "_schema", None), "is_mutable", False)
        # Storing a random float would round it, and so change a dropout's mask.
        reads_drawn = not drawn.isdisjoint(node.all_input_nodes)
        kinds[node] = Kind.OTHER if has_written or reads_drawn else classify(node, kinds)
        if "rand" in name_of(node) or reads_drawn and name_of(node) in (CAST, *VIEWS):
            drawn.add(node)
    return kinds


def widens(node: Node) -> bool:
    if name_of(node) != CAST:
        return False
    return tensor_of(node.args[0]).dtype in (torch.half, torch.bfloat16) and node.args[1] == torch.float32


def left_of(product: Node) -> Node:
    return product.args[-2]


def has_few_rows(node: Node) -> bool:
    return name_of(node) in ("mm", "addmm") and hint(tensor_of(node).shape[0]) <= FEW_ROWS


def keeps_rows(free: Node) -> bool:
    """Whether a free node leaves each row a row, or a piece of one."""
    name = name_of(free)
    if name in (CAST, "getitem"):
        return True
    if name not in VIEWS:
        return False
    before, after = shape_of(free.args[0]), shape_of(free)
    if name in (*SPLITS, "slice"):
        return before[:-1] == after[:-1]
    return name in RESHAPES and before[-1:] == after[-1:] and count(before) == count(after)


def tensors_in(node: Node) -> Iterator[Node]:
    """Its operands, without those that are sizes."""
    return (
        each for each in node.all_input_nodes if not isinstance(each.meta.get("val"), (int, torch.SymInt))
    )
