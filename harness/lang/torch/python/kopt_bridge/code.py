"""Writes operations out as Python."""

import hashlib
import math
import operator

import torch
from torch.fx import Node

from .graph import Region, name_of

PREAMBLE = "import torch\n\naten = torch.ops.aten\n"


def literal(value: object, names: dict[Node, str], device: str) -> str:
    if isinstance(value, Node):
        return names[value]
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(literal(each, names, device) for each in value)}]"
    if isinstance(value, torch.device):
        return device
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)


def expression(node: Node, names: dict[Node, str], device: str) -> str:
    """`device` is an expression for the device that new tensors go to."""
    arguments = [literal(each, names, device) for each in node.args]
    if node.target is operator.getitem:
        return f"{arguments[0]}[{arguments[1]}]"
    arguments += [f"{key}={literal(each, names, device)}" for key, each in node.kwargs.items()]
    # A kernel's tensors are contiguous, so one that could be viewed may now need a copy.
    target = "aten.reshape.default" if name_of(node) in ("view", "unsafe_view") else str(node.target)
    return f"{target if target.startswith('aten.') else f'torch.ops.{target}'}({', '.join(arguments)})"


def function(region: Region) -> str:
    names = {node: f"x{number}" for number, node in enumerate(region.inputs)}
    lines = [f"def op({', '.join(names.values())}):"]
    for number, node in enumerate(region.nodes):
        lines.append(f"    t{number} = {expression(node, names, 'x0.device')}")
        names[node] = f"t{number}"
    return "\n".join([*lines, f"    return {', '.join(names[node] for node in region.outputs)}\n"])


def key(region: Region) -> str | None:
    """Equal for regions that one kernel can serve, as in a model's repeated layers. None if no kernel can."""
    values = [node.meta.get("val") for node in region.inputs + region.outputs]
    if not (region.inputs and region.outputs and all(isinstance(value, torch.Tensor) for value in values)):
        return None
    text = function(region) + str([(value.dtype, list(value.shape)) for value in values])
    return hashlib.sha256(text.encode()).hexdigest()[:16]
