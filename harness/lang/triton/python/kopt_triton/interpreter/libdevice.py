"""The interpreter has no libdevice, whose functions return None there. NumPy stands in for the usual ones."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.runtime.interpreter import TensorHandle, interpreter_builder, interpreter_semantic

from .faults import Lacking

SAME_NAMES = (
    "tanh sinh cosh sin cos tan exp exp2 expm1 log log2 log10 log1p sqrt cbrt rint floor ceil trunc copysign"
)
FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {name: getattr(np, name) for name in SAME_NAMES.split()} | {
    "pow": np.power,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "isnan": np.isnan,
    "isinf": np.isinf,
    "nearbyint": np.rint,
    "div_rn": np.divide,
    "fast_expf": np.exp,
    "fast_logf": np.log,
    "fast_dividef": np.divide,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": lambda x: interpreter_builder.create_erf(TensorHandle(x, tl.float64)).data,
}


def stand_in(name: str) -> Callable[..., tl.tensor]:
    def function(*values: Any, **_: Any) -> tl.tensor:
        if name not in FUNCTIONS:
            raise Lacking(f"libdevice.{name}")
        tensors = [interpreter_semantic.to_tensor(each) for each in values]
        first, last = interpreter_semantic.binary_op_type_checking_impl(tensors[0], tensors[-1])
        result = FUNCTIONS[name](*(each.handle.data for each in (first, last)[: len(values)]))
        dtype = tl.int1 if result.dtype == bool else first.dtype
        kind = first.type.with_element_ty(dtype) if first.type.is_block() else dtype
        return tl.tensor(TensorHandle(result, dtype), kind)

    return function


def install() -> None:
    for module in (libdevice, cuda_libdevice):
        for name, _ in inspect.getmembers(module, inspect.isfunction):
            setattr(module, name, stand_in(name))
