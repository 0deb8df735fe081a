"""A kernel for attention over a cache, with one query for each head."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..exchange import CUDA_NAMES
from .elements import literal
from .traced import SIXTEEN_BITS, Traced, render, require

HEAD_SIZES = ("32", "64", "128", "256")


class Call(TorchFunctionMode):
    """Finds the attention's operands among the arguments, through the repeats of grouped heads."""

    def __init__(self, arguments: list[Tensor]) -> None:
        super().__init__()
        self.names = {id(each): f"x{at}" for at, each in enumerate(arguments)}
        self.operands: list[str | None] = []
        self.options: dict[str, Any] = {}
        # So that no other tensor gets their `id`.
        self.repeats: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is Tensor.repeat_interleave and id(args[0]) in self.names:
            self.repeats.append(result)
            self.names[id(result)] = self.names[id(args[0])]
        if func is torch.nn.functional.scaled_dot_product_attention:
            self.operands, self.options = [self.names.get(id(each)) for each in args], kwargs or {}
        return result


def kernels(traced: Traced) -> dict[str, str]:
    with Call(traced.values) as call:
        traced.function(*traced.values)
    require(call.operands and all(call.operands) and not call.options.get("is_causal"))
    query, key, value, *masks = map(str, call.operands)
    (batch, heads, length, dim), (_, cache_heads, keys, _) = traced.shape(query), traced.shape(key)
    require(length == "1" and dim in HEAD_SIZES and traced.types[query] in SIXTEEN_BITS)
    require(traced.shape(value) == traced.shape(key) == [batch, cache_heads, keys, dim])
    text = render(
        "split_keys.cu",
        type=CUDA_NAMES[traced.types[query]],
        parameters=traced.parameters(),
        arguments=traced.arguments(),
        batch=batch,
        heads=heads,
        cache_heads=cache_heads,
        keys=keys,
        dim=dim,
        query=query,
        key=key,
        value=value,
        bias=bias(traced, masks[0], keys) if masks else "0.0f",
        scale=literal(call.options.get("scale", int(dim) ** -0.5)),
    )
    return {"split_keys.cu": text}


def bias(traced: Traced, mask: str, keys: str) -> str:
    """What the mask adds to the score of key `at`."""
    require(len(traced.shape(mask)) == 4 and traced.shape(mask)[3] == keys)
    batch, heads, _, _ = traced.shape(mask)
    row = " + ".join([f"batch * {heads}"] * (batch != "1") + ["head"] * (heads != "1"))
    element = f"{mask}[size_t({row}) * keys + at]" if row else f"{mask}[at]"
    return f"{element} ? 0.0f : -INFINITY" if traced.types[mask] == torch.bool else f"float({element})"
