"""Puts one call in the place of a part."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._higher_order_ops.auto_functionalize import auto_functionalized
from torch.fx import Graph, Node, map_arg

from .part import Part
from .shapes import Size, inverse, is_row_major, is_tensor, shape_of, sizes_in, tensor_of

aten = torch.ops.aten
SUCCESSOR = "kopt_successor"


def define(name: str, part: Part, function: Callable[..., Any]) -> Any:
    """Registers `function` as the operator `NAMESPACE::NAME`, in the form that `replace` needs."""
    torch.library.define(name, part.schema, tags=(torch.Tag.needs_contiguous_strides,))
    torch.library.impl(name, "CompositeExplicitAutograd", function)
    torch.library.register_fake(name, part.function())
    namespace, own = name.split("::")
    return getattr(getattr(torch.ops, namespace), own).default


class Builder:
    """Adds nodes before one place, each with the fake value that Inductor expects of it."""

    def __init__(self, graph: Graph, part: Part, place: Node) -> None:
        self.graph, self.part, self.place = graph, part, place
        self.origin = {
            key: place.meta[key] for key in ("nn_module_stack", "stack_trace") if key in place.meta
        }
        self.made: set[Node] = set()

    def call(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        with self.graph.inserting_before(self.place):
            node = self.graph.call_function(target, args, kwargs)
        values, keywords = map_arg((args, kwargs), lambda each: each.meta["val"])
        node.meta.update(self.origin, val=target(*values, **keywords))
        self.made.add(node)
        return node

    def size(self, size: Size, holders: list[Node]) -> Node | int:
        """A symbolic size must be a node. It is read where it can be, and otherwise inferred."""
        if isinstance(size, int):
            return size
        for holder in holders:
            if size in sizes_in(holder):
                return (
                    self.call(aten.sym_size.int, holder, shape_of(holder).index(size))
                    if is_tensor(holder)
                    else holder
                )
        return -1

    def argument(self, given: Node | int) -> Node | int:
        if not is_tensor(given):
            return given
        layout, node = self.part.layouts[given], current(given)
        if layout.is_permuted:
            node = self.call(aten.permute.default, node, list(layout.order))
        if not is_row_major(node):
            node = self.call(aten.clone.default, node, memory_format=torch.contiguous_format)
        if layout.is_flattened:
            node = self.call(aten.reshape.default, node, [-1, self.size(shape_of(node)[-1], [node])])
        return node

    def result(self, old: Node, node: Node) -> Node:
        layout = self.part.layouts[old]
        if layout.is_flattened:
            given = [current(each) for each in self.part.inputs if is_tensor(each)]
            holders = [*self.graph.find_nodes(op="placeholder"), *given, node]
            node = self.call(aten.reshape.default, node, [self.size(each, holders) for each in shape_of(old)])
        if layout.is_permuted:
            node = self.call(aten.permute.default, node, inverse(list(layout.order)))
        return node

    def values(self, op: Any) -> dict[Node, Node]:
        """Calls the operator, and gives what stands for each of the part's results."""
        outputs, updates = self.part.outputs, self.part.updates
        arguments = [self.argument(each) for each in self.part.inputs]
        if updates:
            # The graph stays functional. Inductor later finds that it need not copy what is written.
            names = (each.name for each in op._schema.arguments)
            call = self.call(auto_functionalized, op, **dict(zip(names, arguments, strict=True)))
        else:
            call = self.call(op, *arguments)
            if len(outputs) == 1:
                return {outputs[0]: self.result(outputs[0], call)}
        values = {
            old: self.result(old, self.call(operator.getitem, call, at)) for at, old in enumerate(outputs)
        }
        written = enumerate(sorted(updates), max(len(outputs), 1))
        return values | {updates[place]: self.call(operator.getitem, call, at) for at, place in written}


def replace(graph: Graph, part: Part, op: Any) -> None:
    """`op` is an operator as `define` makes it. The graph's other parts stay valid."""
    results = sorted([*part.outputs, *part.updates.values()])
    builder = Builder(graph, part, results[-1])
    with tensor_of(results[-1]).fake_mode:
        values = builder.values(op)
    for old, new in values.items():
        old.replace_all_uses_with(new)
        old.meta[SUCCESSOR] = new

    # What read an early result must now wait for the call.
    late, node = set(values.values()), results[0]
    while node not in builder.made and node is not builder.place:
        node, passed = node.next, node
        if late.intersection(passed.all_input_nodes):
            builder.place.prepend(passed)
            late.add(passed)

    unused = list(results)
    while unused:
        node = unused.pop()
        if node.op == "call_function" and not node.users and not node._erased and node not in builder.made:
            unused += node.all_input_nodes
            graph.erase_node(node)


def current(node: Node) -> Node:
    """A part's input may have been the result of another, which was replaced first."""
    return node.meta.get(SUCCESSOR, node)
