"""A part of a graph: what it takes, what it gives, and the PyTorch function that computes it."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.utils import _pytree as pytree
from torch.utils.flop_counter import FlopCounterMode

from . import naming
from .attention import Attention
from .groups import Cutter, Group
from .kinds import ATTENTIONS, INDEXING, RESHAPES, VIEWS, Kind, has_few_rows, name_of, named, tensors_in
from .layouts import Layout, can_flatten, turned_images
from .shapes import is_row_major, is_tensor, memory_order, shares_memory
from .writing import Unwritable, Writer


@dataclass(eq=False)
class Part:
    # Equal for parts that one kernel file can serve. It ignores offsets, and sizes other than 1.
    key: str
    name: str
    kind: str
    operations: list[str]
    modules: list[str]
    # What it computes, in the graph's order. Another part may have a view, a cast or a constant too.
    nodes: list[Node]
    # One for each argument of `op`: the tensors, and then the integers.
    inputs: list[Node | int]
    # What `op` returns.
    outputs: list[Node]
    # For each argument that `op` writes in place, the node that is its new value.
    updates: dict[int, Node]
    source: str
    layouts: dict[Node, Layout]
    # The arguments of which it touches only some elements.
    indexed: list[int]
    is_causal: bool

    @property
    def writes(self) -> list[int]:
        return list(self.updates)

    @property
    def schema(self) -> str:
        tensors = sum(map(is_tensor, self.inputs))
        given = [f"Tensor{f'(a{at}!)' * (at in self.updates)} x{at}" for at in range(tensors)]
        given += [f"SymInt i{at}" for at in range(len(self.inputs) - tensors)]
        returned = ", ".join(["Tensor"] * len(self.outputs))
        return f"({', '.join(given)}) -> {returned if len(self.outputs) == 1 else f'({returned})'}"

    def function(self) -> Callable[..., Any]:
        scope: dict[str, Any] = {}
        exec(compile(self.source, f"<part {self.key}>", "exec"), scope)
        function: Callable[..., Any] = scope["op"]
        return function

    def arguments(self, values: Sequence[Any]) -> list[Any]:
        """What `op` takes, given the values of `inputs`."""
        pairs = zip(self.inputs, values, strict=True)
        return [self.layouts[each].apply(value) if is_tensor(each) else value for each, value in pairs]

    def fakes(self) -> list[Any]:
        values: list[Any] = [each.meta["val"] if isinstance(each, Node) else each for each in self.inputs]
        with values[0].fake_mode:
            return self.arguments(values)

    def cost(self, arguments: Sequence[Any]) -> tuple[int, int]:
        """The flops of its products, and the least bytes that it moves."""
        empty = [
            torch.empty_like(each, device="meta") if isinstance(each, Tensor) else each for each in arguments
        ]
        with FlopCounterMode(display=False) as counter:
            results = pytree.tree_leaves(self.function()(*empty))
        sizes = [each.nbytes if isinstance(each, Tensor) else 0 for each in (*empty, *results)]
        others = [size for at, size in enumerate(sizes) if at not in self.indexed]
        moved = sum(others) + sum(min(sizes[at], max(others, default=0)) for at in self.indexed)
        return counter.get_total_flops() // (2 if self.is_causal else 1), moved


def cut(graph: Graph) -> list[Part]:
    """Its parts, in order. They are disjoint, and any of them may be replaced, in any order."""
    cutter, parts = Cutter(graph), []
    images = turned_images(cutter.kinds)
    for group in cutter.groups():
        with suppress(Unwritable):
            parts.append(part_of(group, cutter, images))
    return parts


def operands_of(node: Node) -> Iterable[Node]:
    return Attention.of(node).operands() if name_of(node) in ATTENTIONS else tensors_in(node)


def boundary(group: Group, kinds: dict[Node, Kind], images: set[Node]) -> tuple[list[Node], list[Node]]:
    """The nodes to compute, each after its operands, and those to take as arguments."""
    steps: dict[Node, None] = {}
    taken: dict[Node, None] = {}

    def is_inside(node: Node) -> bool:
        """A dense view of an outer tensor stays outside, and so does its offset."""
        root = node
        while kinds[root] is Kind.FREE and name_of(root) in (*VIEWS, "getitem"):
            root = root.args[0]
        is_computed = root in group.members or kinds[root] is Kind.FREE
        is_dense = is_tensor(node) and memory_order(node) is not None and root not in images
        return is_computed or (root is not node and not is_dense)

    def visit(node: Node) -> None:
        if not is_inside(node):
            taken[node] = None
        elif node not in steps:
            for each in operands_of(node):
                visit(each)
            steps[node] = None

    for node in sorted(group.members):
        visit(node)
    return list(steps), list(taken)


def stored_in(node: Node) -> Node | None:
    """The graph's input that this `index_put` updates, if nothing else reads its old values."""
    target = node.args[0] if name_of(node) == "index_put" else None
    if not target or target.op != "placeholder" or not is_row_major(target):
        return None
    others = [user for user in target.users if user is not node]
    return target if [(name_of(each), each.args) for each in others] == [("copy_", (target, node))] else None


def memory_of(node: Node, layout: Layout) -> object:
    """Equal for views that become the same argument."""
    root = node
    while list(layout.order) == memory_order(node) and name_of(root) in (*RESHAPES, "permute"):
        if memory_order(root.args[0]) is None or not shares_memory(root, root.args[0]):
            break
        root = root.args[0]
    return root, layout.shape(node)


def part_of(group: Group, cutter: Cutter, images: set[Node]) -> Part:
    (steps, taken), results = boundary(group, cutter.kinds, images), cutter.results(group)
    # A size that is read from inside the part might be needed before it.
    if (
        not taken
        or not results
        or any(name_of(user).startswith("sym_") for each in steps for user in each.users)
    ):
        raise Unwritable
    kind = cutter.kinds[group.heavy[0]].name.lower() if group.heavy else "chain"
    is_flat = images.isdisjoint(taken + results) and can_flatten(steps, taken, results, cutter.kinds)
    layouts = {
        each: Layout.of(each, is_flat, kind == "convolution" or each in images) for each in taken + results
    }
    stores = {
        node: target for node in results if (target := stored_in(node)) and not layouts[node].is_flattened
    }

    writer = Writer(is_flat)
    places: dict[object, int] = {}
    inputs: list[Node] = []
    for node in taken:
        memory = memory_of(node, layouts[node])
        if memory not in places:
            places[memory] = len(inputs)
            inputs.append(node)
        writer.take(node, layouts[node], places[memory])
    for node in steps:
        writer.compute(node, in_place=node in stores)
    outputs = [node for node in results if node not in stores]
    source = writer.source([(node, layouts[node]) for node in outputs])

    form = [(str(dtype), [size == 1 for size in shape]) for shape, dtype in writer.arguments]
    few_rows = any(map(has_few_rows, group.heavy))
    members = sorted(group.members)
    operations, indexed = naming.operations_of(members), [each for each in steps if name_of(each) in INDEXING]
    return Part(
        key=hashlib.sha256(f"{source}{form}{few_rows}".encode()).hexdigest()[:16],
        name=naming.title(sorted(group.heavy), operations),
        kind=kind,
        operations=operations,
        modules=naming.modules_of(sorted(group.heavy) + members),
        nodes=sorted(steps),
        inputs=[*inputs, *writer.integers],
        outputs=outputs,
        updates={inputs.index(target): node for node, target in stores.items()},
        source=source,
        layouts=layouts,
        indexed=[at for at, node in enumerate(inputs) if any(each.args[0] is node for each in indexed)],
        is_causal=kind == "attention" and named(group.heavy[0])["is_causal"],
    )
