"""Writes a part's operations as a PyTorch function that names no size which its arguments can tell."""

import math
from typing import Any

import torch
from torch.fx import Node

from .attention import Attention
from .kinds import ATTENTIONS, CAST, REDUCTIONS, RESHAPES, SPLITS, name_of, named
from .layouts import Layout, flattened, reduced_axes
from .shapes import Shape, Size, hint, inverse, is_tensor, shape_of, size_of, tensor_of

PREAMBLE = "import torch\n\naten = torch.ops.aten\n"
SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "mm": "@", "bmm": "@"}
# A slice that is one of at most so many equal pieces is written as that piece.
MOST_PIECES = 4


class Unwritable(Exception):
    """The part has no argument or no result, or needs a symbolic size that none of its arguments has."""


class Writer:
    def __init__(self, is_flat: bool) -> None:
        self.is_flat = is_flat
        self.names: dict[Node, str] = {}
        self.lines: list[str] = []
        self.arguments: list[tuple[Shape, torch.dtype]] = []
        self.integers: list[Node | int] = []

    def take(self, node: Node, layout: Layout, place: int) -> None:
        name = f"x{place}"
        if place == len(self.arguments):
            self.arguments.append((layout.shape(node), tensor_of(node).dtype))
        self.names[node] = f"{name}.permute({inverse(list(layout.order))})" if layout.is_permuted else name

    def compute(self, node: Node, in_place: bool) -> None:
        text = self.expression(node, in_place)
        if not text.isidentifier():
            self.lines.append(f"t{len(self.lines)} = {text}")
            text = f"t{len(self.lines) - 1}"
        self.names[node] = text

    def source(self, results: list[tuple[Node, Layout]]) -> str:
        parameters = [f"x{at}" for at in range(len(self.arguments))]
        parameters += [f"i{at}" for at in range(len(self.integers))]
        returned = ", ".join(
            f"{self.names[node]}{f'.permute({list(layout.order)})' * layout.is_permuted}.contiguous()"
            for node, layout in results
        )
        body = "".join(f"    {line}\n" for line in [*self.lines, f"return {returned or None}"])
        return f"{PREAMBLE}\n\ndef op({', '.join(parameters)}):\n{body}"

    def shape(self, node: Node) -> Shape:
        return flattened(shape_of(node)) if self.is_flat else shape_of(node)

    def integer(self, value: Node | int) -> str:
        self.integers.append(value)
        return f"i{len(self.integers) - 1}"

    def found(self, size: Size) -> str | None:
        places = ((at, shape) for at, (shape, _) in enumerate(self.arguments) if size in shape and size != 1)
        return next((f"x{at}.shape[{shape.index(size)}]" for at, shape in places), None)

    def size(self, size: Size) -> str:
        if not (text := self.found(size)) and not isinstance(size, int):
            raise Unwritable
        return text or str(size)

    def literal(self, value: Any) -> str:
        if isinstance(value, Node):
            return self.names.get(value) or self.found(size_of(value)) or self.integer(value)
        if isinstance(value, (list, tuple)):
            return f"[{', '.join(map(self.literal, value))}]"
        if isinstance(value, torch.device):
            return "x0.device"
        if value in (torch.half, torch.bfloat16):
            # With wider arguments, as when the expected answers are computed, nothing then rounds.
            alike = (f"x{at}.dtype" for at, (_, dtype) in enumerate(self.arguments) if dtype == value)
            return next(alike, str(value))
        return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)

    def axis(self, node: Node, operand: Node) -> int:
        """The axis that its `dim` names."""
        rank = len(shape_of(operand))
        return -1 if named(node)["dim"] in (-1, rank - 1) else int(named(node)["dim"] % rank)

    def expression(self, node: Node, in_place: bool) -> str:
        name, first = name_of(node), node.args[0]
        if name == "getitem":
            return self.names[first] + ("" if name_of(first) in ATTENTIONS else f"[{node.args[1]}]")
        if name in ATTENTIONS:
            return self.attention(Attention.of(node))
        if name in (*RESHAPES, *SPLITS, "expand", "slice", "select", "permute"):
            return self.view(node, name, self.names[first])
        given = named(node)
        if name in ("full", "scalar_tensor"):
            sizes = ", ".join(map(self.size, self.shape(node)))
            value, dtype = self.literal(node.args[name == "full"]), self.literal(tensor_of(node).dtype)
            return f"torch.full([{sizes}], {value}, dtype={dtype}, device=x0.device)"
        if name == "iota":
            text = f"torch.arange({self.size(shape_of(node)[0])}, dtype={given['dtype']}, device=x0.device)"
            is_plain = (given["step"], given["start"]) == (1, 0)
            return (
                text
                if is_plain
                else f"{text} * {self.literal(given['step'])} + {self.literal(given['start'])}"
            )
        if name == CAST and tensor_of(first).dtype != node.args[1]:
            return f"{self.names[first]}.to({self.literal(node.args[1])})"
        if name in (CAST, "clone"):
            return f"{self.names[first]}.clone()"
        if name == "fma":
            return "{} * {} + {}".format(*map(self.literal, node.args))
        if name in SIGNS and len(node.args) == 2 and not node.kwargs and is_tensor(first):
            is_mean = (
                name == "div" and isinstance(node.args[1], int) and node.args[1:] == shape_of(first)[-1:]
            )
            other = f"{self.names[first]}.shape[-1]" if is_mean else self.literal(node.args[1])
            return f"{self.names[first]} {SIGNS[name]} {other}"
        changed: dict[str, Any] = {}
        if self.is_flat and name in REDUCTIONS and given.get("dim") and (rank := len(shape_of(first))) > 2:
            changed["dim"] = sorted({int(axis == rank - 1) for axis in reduced_axes(node)})
            changed["dim"] = changed["dim"] if isinstance(given["dim"], (list, tuple)) else changed["dim"][0]
        if name == "cat":
            changed["dim"] = self.axis(node, node)
        keys = list(given)[: len(node.args)]
        texts = [self.literal(changed.get(key, given[key])) for key in keys]
        rest = (key for key in dict(node.kwargs) | changed if key not in keys)
        texts += [f"{key}={self.literal(changed.get(key, given[key]))}" for key in rest]
        target = "aten.index_put_" if in_place else str(node.target).removesuffix(".default")
        return f"{target}({', '.join(texts)})"

    def view(self, node: Node, name: str, operand: str) -> str:
        before, after, given = self.shape(node.args[0]), self.shape(node), named(node)
        if name == "permute":
            return f"{operand}.permute({list(given['dims'])})"
        if before == after and name not in SPLITS:
            return operand
        if name == "expand":
            kept = (1,) * (len(after) - len(before)) + before
            added = len(after) - len(before)
            sizes = [
                "-1" if size == kept[at] and at >= added else self.size(size) for at, size in enumerate(after)
            ]
            return f"{operand}.expand([{', '.join(sizes)}])"
        if name in RESHAPES:
            return f"{operand}.reshape([{', '.join(self.reshaped(operand, before, after))}])"
        axis = self.axis(node, node.args[0])
        if name == "select":
            return f"{operand}.select({axis}, {self.integer(given['index'])})"
        whole, length = before[axis], after[axis]
        pieces = next((each for each in range(1, MOST_PIECES + 1) if each * length == whole), None)
        if name in SPLITS:
            lengths = [size_of(each.shape[axis]) for each in node.meta["val"]]
            if pieces and lengths == [length] * pieces:
                return f"{operand}.chunk({pieces}, {axis})"
            return f"{operand}.split([{', '.join(map(self.size, lengths))}], {axis})"
        start = given["start"] or 0
        if given["step"] != 1 or hint(start) < -hint(tensor_of(node.args[0]).shape[axis]):
            bounds = ", ".join(self.literal(given[key]) for key in ("start", "end", "step"))
            return f"aten.slice({operand}, {axis}, {bounds})"
        for piece in range(pieces or 0):
            if size_of(start) in (piece * length, piece * length - whole):
                return f"{operand}.chunk({pieces}, {axis})[{piece}]"
        rest = whole - length
        extent = f"{operand}.shape[{axis}] - 1" if rest == 1 else self.size(length)
        return f"{operand}.narrow({axis}, {self.integer(start)}, {extent})"

    def reshaped(self, operand: str, before: Shape, after: Shape) -> list[str]:
        """Axes that stay come from the operand, and the first new one is inferred."""
        texts: list[str | None] = ["1" if size == 1 else None for size in after]
        old, new = ([at for at, size in enumerate(shape) if size != 1] for shape in (before, after))
        for end in (-1, 0):
            while old and new and before[old[end]] == after[new[end]]:
                texts[new.pop(end)] = f"{operand}.shape[{old.pop(end)}]"
        if new:
            unknown = [at for at in new if not isinstance(after[at], int) and not self.found(after[at])]
            texts[(unknown or new)[0]] = "-1"
        return [text or self.size(size) for text, size in zip(texts, after, strict=True)]

    def attention(self, call: Attention) -> str:
        query, heads = self.names[call.query], shape_of(call.query)[1]
        texts = [query] + [
            name
            if shape_of(each)[1] == heads
            else f"{name}.repeat_interleave({query}.shape[1] // {name}.shape[1], 1)"
            for each, name in ((each, self.names[each]) for each in (call.key, call.value))
        ]
        texts += [self.names[call.mask]] if call.mask else []
        texts += ["is_causal=True"] * call.is_causal + [f"scale={call.scale}"] * (call.scale is not None)
        return f"torch.nn.functional.scaled_dot_product_attention({', '.join(texts)})"
