"""A kernel for elementwise steps among views and joins, such as a rotary embedding and a cache's update."""

import math

import torch
from torch.fx import Node

from ..exchange import CUDA_NAMES
from ..parts.kinds import VIEWS, name_of, named
from ..parts.shapes import memory_order, shape_of, tensor_of
from .elements import COPIES, formula_of, literal
from .traced import FLOATS, Traced, render, require

# A sum of up to so many terms is written out, as that over a group's heads is.
MOST_TERMS = 16
# Each is an index along one axis. The last is that of the first of eight elements.
Index = list[str]


class Walk:
    """Goes from eight elements of a result back to the arguments."""

    def __init__(self, traced: Traced) -> None:
        self.traced = traced
        # What runs once, and what runs for each of the eight.
        self.loads: dict[str, str] = {}
        self.lines: dict[str, str] = {}

    def number(self, text: str) -> str:
        return text if text.isalnum() else self.loads.setdefault(text, f"j{len(self.loads)}")

    def let(self, text: str) -> str:
        return self.lines.setdefault(text, f"v{len(self.lines)}")

    def offset(self, index: Index, strides: list[int], start: int = 0) -> str:
        terms = [
            f"{each} * {step}" for each, step in zip(index, strides, strict=True) if step and each != "0"
        ]
        return self.number(" + ".join(terms + [str(start)] * bool(start)) or "0")

    def index(self, offset: str, shape: list[int], strides: list[int]) -> Index:
        pairs = zip(shape, strides, strict=True)
        return ["0" if size == 1 else self.number(f"{offset} / {step} % {size}") for size, step in pairs]

    def value(self, node: Node, index: Index, guard: str) -> str:
        """Nothing is loaded unless `guard` holds. A row of one element gives that for all eight."""
        name, shape = name_of(node), list(shape_of(node))
        index = [
            "0" if size == 1 else each
            for each, size in zip(index[len(index) - len(shape) :], shape, strict=True)
        ]
        require(tensor_of(node).dtype in FLOATS)
        if node.op == "placeholder" or name in (*VIEWS, "t", "getitem"):
            return self.viewed(node, index, guard)
        if name == "full":
            return literal(node.args[1])
        if name in COPIES:
            return self.value(node.args[0], index, guard)
        if name == "cat":
            axis, start, text = named(node)["dim"] % len(shape), 0, "0.0f"
            for piece in node.args[0]:
                text = self.within(piece, index, axis, start, guard, text)
                start += shape_of(piece)[axis]
            return text
        if name == "slice_scatter":
            given = named(node)
            axis, rest = given["dim"] % len(shape), self.value(node.args[0], index, guard)
            require(given["step"] == 1)
            start = slice(given["start"], None).indices(shape[axis])[0]
            return self.within(node.args[1], index, axis, start, guard, rest)
        if name == "sum":
            axes, whole = named(node).get("dim") or [], shape_of(node.args[0])
            require(len(axes) == 1 and named(node)["keepdim"] and 0 <= axes[0] < len(shape) - 1)
            require(whole[axes[0]] <= MOST_TERMS)
            places = ([*index[: axes[0]], str(at), *index[axes[0] + 1 :]] for at in range(whole[axes[0]]))
            return self.let(" + ".join(self.value(node.args[0], each, guard) for each in places))
        formula = formula_of(node)
        operands = (
            self.value(each, index, guard) if isinstance(each, Node) else literal(each) for each in node.args
        )
        return self.let(formula.format(*operands))

    def within(self, piece: Node, index: Index, axis: int, start: int, guard: str, otherwise: str) -> str:
        length = shape_of(piece)[axis]
        require(axis < len(index) - 1 or start % 8 == length % 8 == 0)
        moved = self.number(f"unsigned({index[axis]} - {start})")
        inside = self.number(f"{moved} < {length}")
        value = self.value(
            piece, [*index[:axis], moved, *index[axis + 1 :]], self.number(f"{guard} && {inside}")
        )
        return self.let(f"{inside} ? {value} : {otherwise}")

    def viewed(self, node: Node, index: Index, guard: str) -> str:
        """A view's strides say where its element lies in the tensor that it views."""
        base, view = node, tensor_of(node)
        while name_of(base) in (*VIEWS, "t", "getitem"):
            base = base.args[0]
        require(base is node or isinstance(base.meta.get("val"), torch.Tensor))
        strides = [step * (size != 1) for size, step in zip(view.shape, view.stride(), strict=True)]
        offset, whole = self.offset(index, strides, view.storage_offset()), tensor_of(base)
        is_wide = bool(strides and strides[-1])
        require(
            not is_wide
            or strides[-1] == 1
            and not any(each % 8 for each in (*strides[:-1], view.storage_offset()))
        )
        if base.op != "placeholder":
            is_alike = whole.dim() and (
                whole.stride(-1) == 1 and whole.shape[-1] % 8 == 0 if is_wide else whole.shape[-1] == 1
            )
            require(is_alike and memory_order(base) is not None)
            return self.value(base, self.index(offset, list(whole.shape), list(whole.stride())), guard)
        name = self.traced.name(base)
        require(not is_wide or view.shape[-1] % 8 == 0)
        load = f"load8({name} + {offset})" if is_wide else f"float({name}[{offset}])"
        nothing = f"Eight<{CUDA_NAMES[whole.dtype]}>{{}}" if is_wide else "0.0f"
        return self.number(load if guard == "1" else f"{guard} ? {load} : {nothing}") + "[i]" * is_wide


def result(traced: Traced, node: Node, output: str | None) -> tuple[int, str]:
    """How many threads it takes, and their code. With no output it is a write to a cache."""
    walk, source = Walk(traced), node if output else node.args[2]
    shape = list(shape_of(source))
    require(shape and shape[-1] % 8 == 0 and tensor_of(node).dtype in FLOATS)
    first = walk.number("8 * at")
    index = walk.index(first, shape, [math.prod(shape[at + 1 :]) for at in range(len(shape))])
    value, target = walk.value(source, index, "1"), f"{output} + {first}"
    if not output:
        cache, (*skipped, places) = tensor_of(node.args[0]), node.args[1]
        axis, positions = len(skipped), traced.name(places)
        require(not any(skipped) and axis < len(shape) - 1 and shape_of(places) == (shape[axis],))
        require([*cache.shape[:axis], shape[axis], *cache.shape[axis + 1 :]] == shape and not node.users)
        require(tensor_of(places).dtype in (torch.int32, torch.int64) and len(node.args[0].users) == 1)
        given = walk.number(f"int({positions}[{index[axis]}])")
        index[axis] = walk.number(f"{given} < 0 ? {given} + {cache.shape[axis]} : {given}")
        target = f"{traced.name(node.args[0])} + {walk.offset(index, list(cache.stride()))}"
    count = math.prod(shape) // 8
    return count, render(
        "moved_result.cuh",
        count=count,
        loads=[f"const auto {name} = {text};" for text, name in walk.loads.items()],
        elements=[f"const float {name} = {text};" for text, name in walk.lines.items()],
        value=value,
        target=target,
    )


def kernels(traced: Traced) -> dict[str, str]:
    """The sizes are compiled in, so the part must have only one set of them."""
    tensors = [each.meta["val"] for each in traced.nodes if isinstance(each.meta.get("val"), torch.Tensor)]
    require(not traced.cases["ranges"] and max(each.numel() for each in tensors) < 1 << 31)
    results = [result(traced, node, name) for name, node in zip(traced.outputs, traced.results, strict=True)]
    results += [result(traced, node, None) for node in traced.updates]
    text = render(
        "moved.cu",
        count=sum(count for count, _ in results),
        arguments=traced.arguments(),
        parameters=traced.parameters(),
        helpers=[render("eights.cuh"), ""],
        results=[code for _, code in results],
    )
    return {"moved.cu": text}
