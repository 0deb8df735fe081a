"""What the interpreter's arithmetic gets wrong is mended if most kernels use it, and otherwise refused."""

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle, _get_np_dtype

from .faults import Lacking, refuse_if

TF32_BITS = np.uint32(0xFFFFE000)


def numbers(handle: TensorHandle) -> np.ndarray:
    """The interpreter keeps bfloat16 and fp8 as integers, and would compute with those."""
    if handle.dtype.scalar.is_fp8():
        raise Lacking("fp8 arithmetic or conversions")
    if handle.dtype.scalar.is_bf16():
        return (handle.data.astype(np.uint32) << 16).view(np.float32)
    return handle.data


def rounded(values: np.ndarray, dtype: tl.dtype) -> TensorHandle:
    """To the nearest even, where the interpreter would truncate to bfloat16."""
    if dtype.is_fp8():
        raise Lacking("fp8 arithmetic or conversions")
    if not dtype.is_bf16():
        return TensorHandle(values.astype(_get_np_dtype(dtype), copy=False), dtype)
    bits = values.astype(np.float32).view(np.uint32)
    nearest = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return TensorHandle(np.where(np.isnan(values), 0x7FFF, nearest).astype(np.uint16), dtype)


class Arithmetic(InterpreterBuilder):
    def get_bf16(self, value: float) -> TensorHandle:
        return rounded(np.array([value]), tl.bfloat16)

    def cast_impl(self, source: TensorHandle, target: tl.dtype) -> TensorHandle:
        return rounded(numbers(source), target.scalar)

    def create_fp_to_si(self, source: TensorHandle, target: tl.dtype) -> TensorHandle:
        """A card saturates at 32 and 64 bits, where NumPy gives the least integer."""
        values, limits = np.trunc(numbers(source)).astype(np.float64), np.iinfo(_get_np_dtype(target))
        is_low, is_high = values < limits.min, values >= float(limits.max + 1)
        refuse_if(
            limits.bits < 32 and (is_low | is_high).any(), f"a float that does not fit in {target.scalar}"
        )
        inside = np.where(is_low | is_high | np.isnan(values), 0, values).astype(limits.dtype)
        inside[is_low], inside[is_high] = limits.min, limits.max
        return TensorHandle(inside, target.scalar)

    create_fp_to_ui = create_fp_to_si

    def create_fp_to_fp(self, source: TensorHandle, target: tl.dtype, _rounding: Any) -> TensorHandle:
        is_fp8 = source.dtype.scalar.is_fp8() or target.scalar.is_fp8()
        raise Lacking("fp8 arithmetic or conversions" if is_fp8 else "rounding towards zero")

    def binary_op(self, lhs: TensorHandle, rhs: TensorHandle, op: Callable[..., np.ndarray]) -> TensorHandle:
        if lhs.data.dtype == bool:
            refuse_if(op in (np.add, np.subtract), "sums of int1, which wrap round", Lacking)
        result = op(numbers(lhs), numbers(rhs))
        return TensorHandle(result, tl.int1) if result.dtype == bool else rounded(result, lhs.dtype.scalar)

    def create_minnumf(self, lhs: TensorHandle, rhs: TensorHandle) -> TensorHandle:
        return self.binary_op(lhs, rhs, np.fmin)

    def create_maxnumf(self, lhs: TensorHandle, rhs: TensorHandle) -> TensorHandle:
        return self.binary_op(lhs, rhs, np.fmax)

    def create_clampf(
        self, value: TensorHandle, low: TensorHandle, high: TensorHandle, nan: Any
    ) -> TensorHandle:
        most, least = (np.fmax, np.fmin) if nan.name == "NONE" else (np.maximum, np.minimum)
        return self.binary_op(self.binary_op(value, low, most), high, least)

    def create_idiv(self, lhs: TensorHandle, rhs: TensorHandle) -> TensorHandle:
        refuse_if(not rhs.data.all(), "an integer division by zero")
        return super().create_idiv(lhs, rhs)

    def create_srem(self, lhs: TensorHandle, rhs: TensorHandle) -> TensorHandle:
        refuse_if(not rhs.data.all(), "an integer division by zero")
        return self.binary_op(lhs, rhs, np.fmod)

    create_urem = create_srem

    def create_umulhi(self, lhs: TensorHandle, rhs: TensorHandle) -> TensorHandle:
        refuse_if((lhs.data < 0).any() or (rhs.data < 0).any(), "tl.umulhi of a negative number")
        return super().create_umulhi(lhs, rhs)

    def create_fma(self, x: TensorHandle, y: TensorHandle, z: TensorHandle) -> TensorHandle:
        refuse_if(z.dtype.scalar.is_fp64(), "a float64 tl.fma", Lacking)
        return rounded(numbers(x).astype(np.float64) * numbers(y) + numbers(z), z.dtype.scalar)

    def create_dot(
        self, a: TensorHandle, b: TensorHandle, sums: TensorHandle, precision: Any, _: int
    ) -> TensorHandle:
        refuse_if(a.dtype.scalar.is_bf16() or b.dtype.scalar.is_bf16(), "a bfloat16 tl.dot", Lacking)
        refuse_if(sums.dtype.scalar.is_fp16(), "a tl.dot that sums in float16", Lacking)
        operands = [numbers(a), numbers(b)]
        # Tensor cores ignore the low bits. The interpreter would pass TF32, which is the default, as exact.
        if a.dtype.scalar.is_fp32() and precision.name == "TF32":
            operands = [(each.view(np.uint32) & TF32_BITS).view(np.float32) for each in operands]
        left, right = (each.astype(sums.data.dtype) for each in operands)
        return TensorHandle(left @ right + sums.data, sums.dtype.scalar)

    def create_dot_scaled(self, *_: Any) -> TensorHandle:
        raise Lacking("tl.dot_scaled")

    def create_histogram(self, data: TensorHandle, bins: int, mask: TensorHandle | None) -> TensorHandle:
        counted = data.data if mask is None else data.data[mask.data]
        refuse_if(((counted < 0) | (counted >= bins)).any(), "tl.histogram of a value outside its bins")
        return TensorHandle(np.bincount(counted.astype(np.int64), minlength=bins).astype(np.int32), tl.int32)

    def create_reshape(self, value: TensorHandle, shape: Any, may_reorder: bool) -> TensorHandle:
        refuse_if(may_reorder, "`can_reorder=True`, whose order is the compiler's", Lacking)
        return super().create_reshape(value, shape, may_reorder)

    def create_cat(self, *_: Any) -> TensorHandle:
        raise Lacking("`can_reorder=True`, whose order is the compiler's")

    def create_inline_asm(self, *_: Any) -> TensorHandle:
        raise Lacking("inline PTX")

    def create_extern_elementwise(self, *_: Any) -> TensorHandle:
        raise Lacking("external functions")

    def create_assume(self, condition: TensorHandle) -> None:
        refuse_if(not condition, "a tl.assume that is false, which a compiler trusts")

    def create_assert(self, *_: Any) -> None:
        """A compiled kernel has none, outside Triton's debug mode."""

    def create_print(self, *_: Any) -> None:
        """Nobody would read it."""
