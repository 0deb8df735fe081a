"""Decides which operations belong together.

A node's depth is the most heavy or foreign operations on any path to it. Each group has a level, and
reads only from groups of lower levels, except that a chain may read a heavy group of its own level. So
however many groups become single calls, the graph has no cycle.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from torch.fx import Graph, Node

from .attention import Attention
from .kinds import (
    HEAVY,
    LIGHT,
    Kind,
    has_few_rows,
    keeps_rows,
    kinds_of,
    left_of,
    name_of,
    named,
    tensors_in,
)
from .shapes import count, memory_order, shape_of, tensor_of


@dataclass(eq=False)
class Group:
    level: int
    heavy: list[Node] = field(default_factory=list)
    # With the heavy ones. No free node is a member.
    members: set[Node] = field(default_factory=set)


class Cutter:
    def __init__(self, graph: Graph) -> None:
        self.kinds, self.nodes = kinds_of(graph), list(graph.nodes)
        for node in self.nodes:
            if self.kinds[node] is Kind.ATTENTION and name_of(node) != "getitem":
                self.kinds |= dict.fromkeys(Attention.of(node).preparation(node), Kind.FREE)
        self.owner: dict[Node, Group] = {}
        self.depth: dict[Node, int] = {}
        for node in self.nodes:
            ends_chains = self.kinds[node] not in (*LIGHT, Kind.FREE) and name_of(node) != "getitem"
            self.depth[node] = max((self.depth[each] + ends_chains for each in tensors_in(node)), default=0)

    def groups(self) -> list[Group]:
        self.start_heavy()
        for node in self.nodes:
            self.follow_heavy(node)
        for group in self.all():
            self.trim(group)
        for node in reversed(self.nodes):
            if self.kinds[node] in LIGHT and node not in self.owner and name_of(node) != "getitem":
                self.place(node)
        self.join_readers()
        for group in self.all():
            self.join_loss(group)
        return self.all()

    def all(self) -> list[Group]:
        return list(dict.fromkeys(self.owner[node] for node in self.nodes if node in self.owner))

    def sources(self, node: Node, by_rows: bool = True) -> Iterator[tuple[Node, bool]]:
        """What it reads through free nodes, and whether they all keep rows."""
        for each in tensors_in(node):
            if self.kinds[each] is not Kind.FREE:
                yield each, by_rows
            elif any(tensors_in(each)):
                yield from self.sources(each, by_rows and keeps_rows(each))

    def readers(self, node: Node) -> Iterator[Node]:
        for user in node.users:
            if self.kinds[user] is Kind.FREE:
                yield from self.readers(user)
            elif user.users or name_of(user) != "getitem":
                yield user

    def results(self, group: Group) -> list[Node]:
        return sorted(node for node in group.members if not group.members.issuperset(self.readers(node)))

    def add(self, group: Group, *nodes: Node) -> None:
        group.members.update(nodes)
        self.owner |= dict.fromkeys(nodes, group)

    def merge(self, group: Group, other: Group) -> None:
        if other is not group:
            group.heavy += other.heavy
            self.add(group, *other.members)

    def start_heavy(self) -> None:
        """Products of one left operand share a group."""
        shared: dict[object, Group] = {}
        for node in (each for each in self.nodes if self.kinds[each] in HEAVY):
            if name_of(node) == "getitem":
                self.add(self.owner[node.args[0]], node)
                continue
            key: object = node
            if name_of(node) in ("mm", "addmm"):
                left = left_of(node)
                while self.kinds[left] is Kind.FREE and any(tensors_in(left)) and keeps_rows(left):
                    left = left.args[0]
                key = (left, shape_of(left_of(node)), str(memory_order(left_of(node))), self.depth[node])
            group = shared.setdefault(key, Group(self.depth[node]))
            group.heavy.append(node)
            self.add(group, node)

    def follow_heavy(self, node: Node) -> None:
        """An elementwise operation on one heavy group's results, and on older values, is its epilogue."""
        if self.kinds[node] is not Kind.POINTWISE:
            return
        newest = [(each, rows) for each, rows in self.sources(node) if self.depth[each] == self.depth[node]]
        owners = {self.owner.get(each) if rows else None for each, rows in newest}
        group = owners.pop() if len(owners) == 1 else None
        if group and self.kinds[group.heavy[0]] is not Kind.ATTENTION:
            operands = (each for each in tensors_in(node) if self.depth[each] == self.depth[node])
            if all(count(shape_of(each)) == count(shape_of(node)) for each in operands):
                self.add(group, node)

    def trim(self, group: Group) -> None:
        """Leaves to the next chain what would only add to the bytes that the epilogue writes."""

        def feeds_only_chains(node: Node) -> bool:
            return all(self.kinds[each] in LIGHT and each not in group.members for each in self.readers(node))

        def release(node: Node) -> None:
            group.members.remove(node)
            del self.owner[node]

        width = tensor_of(group.heavy[0]).itemsize
        for node in sorted((each for each in group.members if self.kinds[each] in LIGHT), reverse=True):
            written = self.results(group)
            is_extra = all(each in written for each, _ in self.sources(node) if each in group.members)
            if feeds_only_chains(node) and (is_extra or tensor_of(node).itemsize > width):
                release(node)
        written = self.results(group)
        if len(written) > len(group.heavy) and all(map(feeds_only_chains, written)):
            for node in [each for each in group.members if self.kinds[each] in LIGHT]:
                release(node)

    def place(self, node: Node) -> None:
        """It goes with its readers if they are one group, and otherwise joins the chains of its level."""
        results = [each for each in node.users if name_of(each) == "getitem"] or [node]
        owners = list(dict.fromkeys(self.owner.get(each) for one in results for each in self.readers(one)))
        if len(owners) == 1 and owners[0] and self.accepts(owners[0], node, results):
            self.add(owners[0], node, *results)
            return
        chains = [each for each in owners if each and not each.heavy and each.level == self.depth[node]]
        group = chains[0] if chains else Group(self.depth[node])
        self.add(group, node, *results)
        for other in chains:
            self.merge(group, other)

    def accepts(self, group: Group, node: Node, results: list[Node]) -> bool:
        """A heavy group takes what its epilogue reads. One of few rows also takes what prepares them."""
        kind, readers = self.kinds[node], [each for one in results for each in self.readers(one)]
        if not group.heavy:
            return True
        if not has_few_rows(group.heavy[0]):
            return kind is Kind.POINTWISE and not any(each in group.heavy for each in readers)
        if not all(rows for each in readers for source, rows in self.sources(each) if source in results):
            return False
        if kind is Kind.REDUCTION:
            last = len(shape_of(node.args[0])) - 1
            return named(node).get("dim") in ([-1], [last]) and named(node)["keepdim"]
        return kind is Kind.POINTWISE and not any(self.is_weight(node, each) for each in group.heavy)

    def is_weight(self, node: Node, product: Node) -> bool:
        weight = product.args[-1]
        return node is weight or self.kinds[weight] is Kind.FREE and node in dict(self.sources(weight))

    def join_readers(self) -> None:
        """Chains on one heavy group's results are one, such as all that follows q, k and v."""
        first: dict[Group, Node] = {}
        for node in self.nodes:
            if node not in self.owner or self.owner[node].heavy:
                continue
            for source, _ in self.sources(node):
                heavy = self.owner.get(source)
                if heavy and heavy.heavy and heavy.level == self.owner[node].level:
                    self.merge(self.owner[first.setdefault(heavy, node)], self.owner[node])

    def join_loss(self, chain: Group) -> None:
        """Cross-entropy joins the product of its logits, and its gradient the two products that read it."""
        names = set(map(name_of, chain.members))
        if chain.heavy or "exp" not in names:
            return
        near: set[Group | None] = set()
        if {"amax", "gather"} <= names:
            sources = {each for node in chain.members for each, _ in self.sources(node)} - chain.members
            near = {self.owner.get(each) for each in sources if self.depth[each] == chain.level}
        elif {"eq", "sum"} <= names:
            near = {self.owner.get(each) for node in chain.members for each in self.readers(node)} - {chain}
        products = [
            each for each in near if each and [name_of(one) for one in each.heavy] in (["mm"], ["addmm"])
        ]
        if len(products) == len(near) == (1 if "gather" in names else 2):
            products.sort(key=lambda each: each.heavy[0])
            if products[0].level == products[-1].level:
                for other in (chain, products[-1]):
                    self.merge(products[0], other)
