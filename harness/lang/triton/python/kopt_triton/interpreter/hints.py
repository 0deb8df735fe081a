"""Checks the hints that the interpreter ignores. What a false one does shows only on a card."""

from typing import Any

import numpy as np
import triton.language as tl

from .faults import refuse_if


def claims(value: Any, sizes: Any) -> list[tuple[np.ndarray, int]]:
    """For each axis: the numbers with that axis last, and what is claimed of it."""
    if not isinstance(value, tl.tensor):
        return []
    sizes = tl.core._unwrap_if_constexpr(sizes)
    numbered = enumerate([sizes] if isinstance(sizes, int) else sizes)
    data = value.handle.data.astype(np.int64)
    return [(np.moveaxis(data, axis, -1), tl.core._unwrap_if_constexpr(size)) for axis, size in numbered]


def stride(value: tl.tensor) -> int:
    return max(1, int(value.dtype.element_ty.primitive_bitwidth) // 8) if value.dtype.is_ptr() else 1


def multiple_of(input: Any, values: Any, **_: Any) -> Any:
    """It speaks of the first number of each run. Of a tile's axes, only one with runs is used."""
    for data, size in claims(input, values):
        starts = np.diff(data, prepend=data[..., :1]) != stride(input)
        is_used = data.ndim == 1 or not starts.all()
        refuse_if(
            is_used and (data[starts] % size).any(), "a tl.multiple_of that is false, which a compiler trusts"
        )
    return input


def check_steps(hint: str, value: Any, sizes: Any, is_contiguous: bool) -> Any:
    for data, size in claims(value, sizes):
        steps = np.diff(data)[..., np.arange(1, data.shape[-1]) % size != 0]
        step = stride(value) if is_contiguous else 0
        refuse_if((steps != step).any(), f"a tl.{hint} that is false, which a compiler trusts")
    return value


def max_contiguous(input: Any, values: Any, **_: Any) -> Any:
    return check_steps("max_contiguous", input, values, is_contiguous=True)


def max_constancy(input: Any, values: Any, **_: Any) -> Any:
    return check_steps("max_constancy", input, values, is_contiguous=False)
