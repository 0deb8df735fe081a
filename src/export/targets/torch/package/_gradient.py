"""Joins the forward launches and the backward ones for autograd, saving only what the latter take."""

from __future__ import annotations

from operator import is_, mod

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from . import _kernels, _run, _workload
from ._known import Known, are_plain
from ._layout import empty
from ._library import define_both, have_tensors, numbers
from ._no_gradient import never
from ._plan import Plan
from ._sizing import address_of
from ._spec import Scalars, Sizes, Tensors
from ._workload import GIVEN, INCOMING, INCOMING_OF, MADE, NAME, OUTGOING_OF, SAVED_BUFFERS

NO_SECOND = f"{NAME} has no second derivative; for create_graph=True, call the PyTorch code that it replaces"
NOT_DIFFERENTIABLE = [at for at in range(len(MADE)) if at not in INCOMING_OF]
LACKING = [at for at in range(len(GIVEN)) if at not in OUTGOING_OF]
# Of the saved tensors, any saved scratch, and the incoming gradients.
ALIGNS = [(GIVEN + MADE)[at].align if at < len(GIVEN + MADE) else 1 for at in SAVED_BUFFERS]
ALIGNS += [each.align for each in INCOMING]

known = Known()


def forward(tensors: Tensors, *scalars: float) -> list[Tensor]:
    return _run.forward(tensors, numbers(scalars))


def fake_forward(tensors: Tensors, *scalars: float) -> list[Tensor]:
    sizes = _run.checked_sizes(tensors, scalars)
    return _run.unwritten(
        tensors, scalars, () if _workload.is_empty(sizes) else _kernels.saved_lengths(sizes)
    )


def backward(saved: Tensors, incoming: Tensors, sizes: Sizes, *scalars: float) -> list[Tensor]:
    return _run.backward(saved, incoming, sizes, numbers(scalars))


def fake_backward(saved: Tensors, incoming: Tensors, sizes: Sizes, *scalars: float) -> list[Tensor]:
    return _run.unwritten_gradients(incoming, sizes)


if INCOMING:
    FORWARD = define_both("_forward", "(Tensor[] _tensors{}) -> Tensor[]", forward, fake_forward)
    BACKWARD = define_both(
        "_backward",
        "(Tensor[] _saved, Tensor[] _incoming, SymInt[] _sizes{}) -> Tensor[]",
        backward,
        fake_backward,
    )


def eager_backward(plan: Plan, saved: Tensors, incoming: Tensors, scalars: Scalars) -> list[Tensor] | None:
    """None if something must see the operator."""
    tensors = (*saved, *incoming)
    if known.find(plan, tensors) and not any(map(mod, map(address_of, tensors), ALIGNS)):
        return plan.backward(saved, incoming, scalars)
    if not are_plain(tensors):
        return None
    taken = _run.arranged_back(plan, saved, incoming)
    if all(map(is_, tensors, (*taken[0], *taken[1]))):
        known.add(plan, tensors, True)
    return plan.backward(*taken, scalars)


class Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: FunctionCtx, work: tuple, *tensors: Tensor) -> tuple[Tensor, ...]:
        """`work` ends with the scalars. A plan and its addresses before them skip the dispatcher."""
        plan, addresses, scalars = work
        if plan:
            made, sizes = plan.forward(tensors, addresses, scalars), plan.sizes
        else:
            with torch._C._AutoDispatchBelowAutograd():
                made = FORWARD[have_tensors(scalars)](tensors, *scalars)
            sizes = _workload.sizes(tensors, scalars)
        context.call = plan, sizes, scalars
        buffers = [*tensors, *made]
        context.save_for_backward(*[buffers[at] for at in SAVED_BUFFERS])
        if len(MADE) == 1:
            return (made[0],)
        context.set_materialize_grads(False)
        context.mark_non_differentiable(*[made[at] for at in NOT_DIFFERENTIABLE])
        return tuple(made[: len(MADE)])

    @staticmethod
    def backward(context: FunctionCtx, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(NO_SECOND)
        (plan, sizes, scalars), found = context.call, [None] * (1 + len(GIVEN))
        incoming = [gradients[at] for at in INCOMING_OF]
        if not (arrived := [each for each in incoming if each is not None]):
            return tuple(found)
        for at, each in enumerate(incoming):
            if each is None:
                incoming[at] = empty(arrived[0], INCOMING[at], _workload.layouts(sizes).incoming[at]).zero_()
        for at in LACKING:
            if context.needs_input_grad[1 + at]:
                missing = never(arrived[0], f"{NAME} has no gradient for `{GIVEN[at].name}`; detach it")
                found[1 + at] = missing.to(GIVEN[at].dtype).expand(_workload.layouts(sizes).given[at][0])

        saved, is_eager = context.saved_tensors, plan and not torch.compiler.is_dynamo_compiling()
        outgoing = eager_backward(plan, saved, incoming, scalars) if is_eager else None
        if outgoing is None:
            outgoing = BACKWARD[have_tensors(scalars)](saved, incoming, sizes, *scalars)
        for at, each in zip(OUTGOING_OF, outgoing):
            found[1 + at] = each
        return tuple(found)


differentiate = Differentiable.apply
# Without the microseconds that `apply` spends on looking for functorch's transforms.
differentiate_plain = super(torch.autograd.Function, Differentiable).apply
