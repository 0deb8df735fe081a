"""Reductions and scans as trees, as on a card.

The interpreter's own add bfloat16 as integers, and call a kernel's function for each element.
"""

from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from .faults import Lacking, refuse_if

standard = tl.standard
UFUNCS = {
    standard._sum_combine: np.add,
    standard._elementwise_max: np.fmax,
    standard._elementwise_min: np.fmin,
}
ANY_TIE = (standard._argmax_combine_tie_break_fast, standard._argmin_combine_tie_break_fast)

Arrays = list[np.ndarray]


def block(data: np.ndarray, dtype: tl.dtype) -> tl.tensor:
    kind = tl.block_type(dtype, list(data.shape)) if data.ndim else dtype
    return tl.tensor(TensorHandle(np.atleast_1d(data), dtype), kind)


def listed(values: Any) -> list[tl.tensor]:
    return [values] if isinstance(values, tl.tensor) else list(values)


def combined(combine: Any, left: Arrays, right: Arrays, like: list[tl.tensor]) -> Arrays:
    operands = [block(data, each.dtype) for data, each in zip(left + right, like + like, strict=True)]
    return [each.handle.data for each in listed(combine(*operands))]


def as_given(given: Any, arrays: Arrays) -> Any:
    results = tuple(block(data, each.dtype) for data, each in zip(arrays, listed(given), strict=True))
    return results[0] if isinstance(given, tl.tensor) else results


def reduce(input: Any, axis: Any, combine_fn: Any, keep_dims: Any = False, **_: Any) -> Any:
    refuse_if(combine_fn in ANY_TIE, "`tie_break_left=False`, whose ties are the compiler's", Lacking)
    tensors, axis = listed(input), tl.core._unwrap_if_constexpr(axis)
    datas = [each.handle.data for each in tensors]
    arrays = [data.reshape(-1) if axis is None else np.moveaxis(data, axis, -1) for data in datas]
    if combine_fn in UFUNCS and arrays[0].itemsize >= 4:
        # NumPy sums in pairs only along contiguous memory.
        rows = np.ascontiguousarray(arrays[0])
        arrays = [UFUNCS[combine_fn].reduce(rows, axis=-1, dtype=rows.dtype, keepdims=True)]
    while half := arrays[0].shape[-1] // 2:
        left, right = [data[..., :half] for data in arrays], [data[..., half:] for data in arrays]
        arrays = combined(combine_fn, left, right, tensors)
    arrays = [data[..., 0] for data in arrays]
    if keep_dims:
        arrays = [
            np.expand_dims(data, tuple(range(datas[0].ndim)) if axis is None else axis) for data in arrays
        ]
    return as_given(input, arrays)


def associative_scan(input: Any, axis: Any, combine_fn: Any, reverse: Any = False, **_: Any) -> Any:
    tensors, axis, order = listed(input), tl.core._unwrap_if_constexpr(axis), -1 if reverse else 1
    arrays, step = [np.moveaxis(each.handle.data, axis, -1)[..., ::order] for each in tensors], 1
    while step < arrays[0].shape[-1]:
        joined = combined(combine_fn, [np.roll(data, step, -1) for data in arrays], arrays, tensors)
        pairs = zip(arrays, joined, strict=True)
        arrays, step = (
            [np.concatenate([old[..., :step], new[..., step:]], -1) for old, new in pairs],
            2 * step,
        )
    return as_given(input, [np.moveaxis(data[..., ::order], -1, axis) for data in arrays])
