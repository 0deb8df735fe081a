"""What a part is called, and which modules it comes from."""

import re

from torch.fx import Node

from .kinds import CAST, name_of
from .shapes import shape_of

# Each word, with the operations that show it.
WORDS = {
    "cross-entropy": ({"exp", "amax", "gather"}, {"exp", "eq", "sum"}),
    "softmax": ({"exp", "amax"},),
    "norm": ({"rsqrt"}, {"sqrt", "reciprocal"}),
    "norm-backward": ({"pow", "sum", "mul", "div"}, {"sum", "mul", "sub"}),
    "gelu": ({"erf"}, {"tanh", "mul", "add"}),
    "silu": ({"exp", "neg", "div"}, {"sigmoid", "mul"}),
    "relu": ({"relu"},),
    "rope": ({"cat", "neg", "mul"}, {"cat", "sub", "mul"}),
    "cache": ({"index_put"},),
}


def title(heavy: list[Node], operations: list[str]) -> str:
    present = set(operations)
    words = [word for word, signs in WORDS.items() if any(each <= present for each in signs)]
    words = [word for word in words if word != "norm-backward" or words[0] == word]
    words = words[:1] if "cross-entropy" in words else words
    if not heavy:
        return "-".join(
            words or [each.strip("_").replace("_", "-") for each in dict.fromkeys(operations)][:3]
        )
    name = name_of(heavy[0])
    if name == "convolution":
        main = "conv" + "x".join(map(str, shape_of(heavy[0].args[1])[2:]))
    else:
        main = "attention" if "attention" in name else "linear" + str(len(heavy)) * (len(heavy) > 1)
    is_before = "norm" in words and "rsqrt" in operations[: operations.index(name.strip("_"))]
    after = [word for word in words if not (is_before and word == "norm")]
    extras = [each for each in operations[operations.index(name.strip("_")) :] if each in ("add", "mul")]
    return "-".join(["norm"] * is_before + [main] + (after or list(dict.fromkeys(extras))))


def operations_of(members: list[Node]) -> list[str]:
    names = [name_of(node) for node in members]
    return [name.strip("_") for name in names if name not in (CAST, "getitem")] or ["cast"]


def modules_of(nodes: list[Node]) -> list[str]:
    """The innermost module of each node, by its path in the model."""
    stacks = (node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") for node in nodes)
    return list(dict.fromkeys(filter(None, (path_of(list(each.values())[-1][0]) for each in stacks if each))))


def path_of(source: str) -> str:
    """Dynamo gives the expression that reaches a module, such as `L['self']._modules['layers'][0].mlp`."""
    source = re.sub(r"^.*?\b(L\['args'\]\[\d+\]|[LG]\['[^']*'\])|\._modules|\[slice\([^)]*\)\]", "", source)
    return ".".join(re.findall(r"\w+", source))
