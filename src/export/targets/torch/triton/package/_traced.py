"""Shows torch.compile the launches inside the operators, in the way of `torch.library.triton_op`.

That decorator cannot define them, since they have autograd rules of their own. A call that Inductor could not
make just as it was checked stays one operator, which the compiled code calls.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch._functorch import config
from torch._library import triton as registry
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.library import wrap_triton
from triton import JITFunction
from triton.tools.tensor_descriptor import TensorDescriptor

from . import _driver, _gradient, _kernels, _operator, _run, _workload, kernel
from ._copyable import is_copyable
from ._entry import entered
from ._launch import Passes
from ._layout import copied, is_laid_out
from ._library import Operator, library
from ._sizing import PAIRS
from ._spec import Layout, Operand, Sizes, Tensors, Unserved
from ._terms import Launch
from ._workload import CHANGED, GIVEN, INCOMING, MADE, OUTGOING, SAVED_BUFFERS

# Inductor keeps to no larger alignment, and passes on no other options.
ALIGN, OPTIONS = 16, {"num_warps", "num_stages"}
KERNELS = [each for each in vars(kernel).values() if isinstance(each, JITFunction)]


class Opaque(Exception):
    """The call stays one operator."""


def require(condition: object) -> None:
    if not condition:
        raise Opaque


def fits(tensor: Tensor, operand: Operand, layout: Layout) -> bool:
    is_aligned = tensor.storage_offset() * operand.dtype.itemsize % operand.align == 0
    return tensor.dtype == operand.dtype and is_laid_out(tensor, layout) and is_aligned


def fitting(tensor: Tensor, operand: Operand, layout: Layout) -> Tensor:
    return tensor if fits(tensor, operand, layout) else copied(tensor, operand, layout)


def base(tensor: Tensor) -> object:
    """Equal for views of one tensor."""
    return tensor.elem.untyped_storage()._cdata if isinstance(tensor, FunctionalTensor) else id(tensor)


def passes_for(like: Tensor, sizes: Sizes) -> Passes:
    require(all(each.align <= ALIGN for each in GIVEN + MADE + INCOMING + OUTGOING))
    require(like.device.type == _driver.DEVICE and not _driver.objection(like.device.index))
    require(not _workload.is_empty(sizes) and _kernels.serves(sizes))
    return Passes(sizes, _workload.layouts(sizes))


def launched(made: list[Tensor], launches: list[Launch]) -> list[Tensor]:
    for each in launches:
        require(is_copyable(each.kernel) and OPTIONS.issuperset(each.options))
        # `wrap_triton` takes none of these.
        require(not any(isinstance(argument, TensorDescriptor) for argument in each.arguments))
    for each, (entry, arguments) in zip(launches, [entered(each, is_traced=True) for each in launches]):
        wrap_triton(entry)[each.grid](*arguments, **each.options)
    return made


def forward(tensors: Tensors, *scalars: float) -> list[Tensor]:
    sizes = _run.checked_sizes(tensors, scalars)
    passes = passes_for(tensors[0], sizes)
    require(_workload.is_promised(sizes, scalars))
    # Only their addresses tell whether two views overlap.
    require(all(base(tensors[one]) != base(tensors[other]) for one, other in PAIRS))
    require(all(fits(tensors[at], GIVEN[at], passes.layouts.given[at]) for at in CHANGED))
    return launched(*passes.forward([*map(fitting, tensors, GIVEN, passes.layouts.given)], scalars))


def backward(saved: Tensors, incoming: Tensors, sizes: Sizes, *scalars: float) -> list[Tensor]:
    passes = passes_for(incoming[0], sizes)
    operands, layouts = GIVEN + MADE, passes.layouts.given + passes.layouts.made
    saved = [
        fitting(tensor, operands[at], layouts[at]) if at < len(operands) else tensor
        for at, tensor in zip(SAVED_BUFFERS, saved)
    ]
    incoming = [*map(fitting, incoming, INCOMING, passes.layouts.incoming)]
    return launched(*passes.backward(saved, incoming, scalars))


def whole(*arguments: object) -> object:
    # Whether prepared scratch is still good is known only when the call is made.
    require(all(each is None for each in arguments[_operator.OPERANDS :]))
    return _operator.returned(forward(arguments[: len(GIVEN)], *arguments[len(GIVEN) : _operator.OPERANDS]))


def see_through(operator: Operator, traced: Callable[..., object]) -> None:
    def decompose(
        mode: FunctionalTensorMode, own: Operator, types: tuple, given: tuple, named: dict
    ) -> object:
        is_ours = all(issubclass(each, FakeTensor) or each in (Tensor, FunctionalTensor) for each in types)
        # torch.export turns this off, since it cannot store a kernel.
        if is_ours and config.decompose_custom_triton_ops:
            try:
                with mode:
                    return traced(*given, **named)
            except (Opaque, Unserved, GuardOnDataDependentSymNode):
                pass
        return mode.__torch_dispatch__(own, types, given, named)

    torch.library.register_torch_dispatch(operator, FunctionalTensorMode, decompose, lib=library)
    # This puts their source into the keys of torch.compile's caches.
    getattr(registry, "triton_ops_to_kernels", {})[operator._name] = KERNELS


see_through(_operator.OPERATOR, whole)
see_through(_operator.FIXED, whole)
if INCOMING:
    see_through(_gradient.FORWARD[0], forward)
    see_through(_gradient.BACKWARD[0], backward)
