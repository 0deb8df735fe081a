"""Sends each of the interpreter's accesses through `Memory`. Its own would follow any pointer."""

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle, _get_np_dtype

from .arithmetic import Arithmetic
from .faults import Fault, Lacking, refuse_if
from .memory import Memory


def active(pointers: TensorHandle, mask: TensorHandle | np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The addresses of the lanes that are not masked, and those lanes."""
    shape = pointers.data.shape
    flags = True if mask is None else mask if isinstance(mask, np.ndarray) else mask.data
    lanes = np.flatnonzero(flags if np.shape(flags) == shape else np.broadcast_to(flags, shape))
    return pointers.data.reshape(-1).view(np.int64)[lanes], lanes


def at(lanes: np.ndarray, value: TensorHandle) -> np.ndarray:
    return value.data.reshape(-1)[lanes]


class Builder(Arithmetic):
    memory: Memory

    def create_masked_load(
        self, pointers: TensorHandle, mask: Any, other: TensorHandle | None, *rest: Any, **_: Any
    ) -> TensorHandle:
        element, shape = pointers.get_element_ty(), pointers.data.shape
        loaded, (addresses, lanes) = np.zeros(shape, _get_np_dtype(element)), active(pointers, mask)
        if other is not None:
            loaded[...] = other.data
        if lanes.size:
            is_volatile = bool(rest and rest[-1])
            loaded.reshape(-1)[lanes] = self.memory.load(addresses, lanes, loaded.dtype, is_volatile)
        return TensorHandle(loaded, element)

    def create_masked_store(self, pointers: TensorHandle, value: TensorHandle, mask: Any, *_: Any) -> None:
        addresses, lanes = active(pointers, mask)
        if lanes.size:
            self.memory.store(addresses, lanes, at(lanes, value))

    def create_atomic_rmw(
        self, op: Any, pointers: TensorHandle, value: TensorHandle, mask: TensorHandle, order: Any, scope: Any
    ) -> TensorHandle:
        refuse_if(value.dtype.scalar.is_bf16(), "atomics on bfloat16", Lacking)
        native = super().create_atomic_rmw

        def atomic(real: TensorHandle, lanes: np.ndarray) -> TensorHandle:
            values, every = TensorHandle(at(lanes, value), value.dtype), np.ones(lanes.size, bool)
            return native(op, real, values, TensorHandle(every, tl.int1), order, scope)

        return self.update(pointers, mask, value, order, atomic)

    def create_atomic_cas(
        self, pointers: TensorHandle, expected: TensorHandle, value: TensorHandle, order: Any, scope: Any
    ) -> TensorHandle:
        native = super().create_atomic_cas

        def atomic(real: TensorHandle, lanes: np.ndarray) -> TensorHandle:
            operands = (TensorHandle(at(lanes, each), each.dtype) for each in (expected, value))
            return native(real, *operands, order, scope)

        return self.update(pointers, None, value, order, atomic)

    def update(
        self,
        pointers: TensorHandle,
        mask: TensorHandle | None,
        value: TensorHandle,
        order: Any,
        atomic: Callable[[TensorHandle, np.ndarray], TensorHandle],
    ) -> TensorHandle:
        old, (addresses, lanes) = np.zeros(pointers.data.shape, value.data.dtype), active(pointers, mask)
        if lanes.size:
            old.reshape(-1)[lanes] = self.memory.update(
                addresses,
                old.dtype,
                order.name,
                lambda real: atomic(TensorHandle(real, pointers.dtype), lanes).data,
            )
        return TensorHandle(old, value.dtype.scalar)

    def create_atomic_poll(self, *_: Any) -> TensorHandle:
        raise Lacking("atomic loads, stores and polls")

    create_atomic_load = create_atomic_store = create_atomic_poll

    def create_barrier(self, *_: Any) -> None:
        self.memory.barrier()

    def create_make_tensor_descriptor(self, base: TensorHandle, *rest: Any) -> Any:
        check_padding(base, rest[-1])
        try:
            return super().create_make_tensor_descriptor(base, *rest)
        except AssertionError as error:
            raise Fault("crashed", f"a tensor descriptor's {error}") from None

    def create_tensor_pointer_load(
        self, pointer: Any, checked: Any, padding: Any, *rest: Any
    ) -> TensorHandle:
        check_padding(pointer.base, padding)
        return super().create_tensor_pointer_load(pointer, checked, padding, *rest)


def check_padding(base: TensorHandle, padding: Any) -> None:
    is_integer = _get_np_dtype(base.get_element_ty()).kind != "f"
    refuse_if(
        is_integer and getattr(padding, "name", "") == "PAD_NAN", "NaN as padding in bfloat16 or fp8", Lacking
    )
