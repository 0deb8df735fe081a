"""A product's operands, and its part's outputs by the sums that they need."""

from dataclasses import dataclass

from torch.fx import Node

from ..parts.kinds import name_of
from ..parts.shapes import shape_of, tensor_of
from .elements import Elements, Statistic, Sum
from .traced import FLOATS, Traced, require


@dataclass
class Matrix:
    """An operand that is an argument, or a piece of one. A line is a row of the result, or a column."""

    name: str
    lines: str
    depth: str
    # Whether it has a row for each k.
    is_transposed: bool = False
    piece: int = 0
    pieces: int = 1

    @classmethod
    def of(cls, traced: Traced, node: Node, is_right: bool) -> "Matrix":
        is_permuted = name_of(node) == "permute"
        name = traced.name(node.args[0] if is_permuted else node)
        rows, cols = traced.shape(name)
        require(traced.holds(cols, lambda size: size % 8 == 0))
        return cls(name, rows, cols) if is_permuted == is_right else cls(name, cols, rows, is_transposed=True)

    @classmethod
    def weights(cls, traced: Traced, total: Sum) -> "Matrix":
        product, (piece, pieces) = total
        whole = cls.of(traced, product.args[-1], is_right=True)
        if pieces == 1:
            return whole
        require(not whole.is_transposed and traced.holds(whole.lines, lambda size: size % pieces == 0))
        return cls(whole.name, f"({whole.lines} / {pieces})", whole.depth, piece=piece, pieces=pieces)

    @property
    def first_line(self) -> str:
        return f"{self.piece} * N" if self.piece else "0"

    @property
    def start(self) -> str:
        return f"{self.name} + size_t({self.first_line}) * K" if self.piece else self.name

    def operand(self) -> str:
        return f"matrix<true>({self.name}, {self.lines})" if self.is_transposed else f"matrix({self.name}, K)"

    def mapped(self, tensor_map: str) -> str:
        return f"mapped{'<true>' * self.is_transposed}({tensor_map})"

    def tensor_map(self, box_rows: int) -> str:
        lines = f"{self.pieces} * {self.lines}" if self.pieces > 1 else self.lines
        inner, outer = (lines, self.depth) if self.is_transposed else (self.depth, lines)
        return f"{self.name} dims({inner}, {outer}) strides(2 * {inner}) box(64, {box_rows}) swizzle(128)"


@dataclass
class Outputs:
    """Those that need the same sums, with the code that gives each."""

    elements: Elements
    values: dict[str, str]


def outputs_of(traced: Traced, in_eights: bool, statistics: dict[object, Statistic]) -> list[Outputs]:
    """Outputs that share a sum are together, as a gate and its SwiGLU are. q, k and v are apart."""
    groups: list[tuple[set[Sum], dict[str, Node]]] = []
    for name, node in zip(traced.outputs, traced.results, strict=True):
        alone = Elements(traced, "N")
        alone.value(node)
        require(alone.sums and len(shape_of(node)) == 2 and tensor_of(node).dtype in FLOATS)
        sums, members = set(alone.sums), {name: node}
        for other in [each for each in groups if each[0] & sums]:
            groups.remove(other)
            sums, members = sums | other[0], other[1] | members
        groups.append((sums, members))
    found = []
    for _, members in groups:
        elements = Elements(traced, "N", in_eights=in_eights, statistics=statistics)
        found.append(Outputs(elements, {name: elements.value(node) for name, node in members.items()}))
        require(len({shape_of(node) for node in members.values()}) == 1)
    return found
