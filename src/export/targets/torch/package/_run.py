"""What the operator does with real tensors: checks them, copies those that need it, and launches."""

from __future__ import annotations

import weakref

import torch
from torch import Tensor
from torch._C import _increment_version

from . import _driver, _workload
from ._known import Known
from ._layout import copied, empty, is_laid_out, is_usable, overlap, usable
from ._plan import Plan, plan_for
from ._sizing import PAIRS, address_of
from ._spec import PREPARE, RUN, Scalars, Sizes, Tensors, Unserved
from ._workload import (
    CHANGED,
    CONSTANT,
    GIVEN,
    INCOMING,
    MADE,
    NAME,
    OUTGOING,
    SAVED_BUFFERS,
    SAVED_TYPES,
    STANDS_IN,
)

MADE_FOR = f"{NAME} was made for {_workload.PROMISED}"

known = Known()
# For the address of each prepared scratch: the sizes and how the constant inputs were, and those inputs,
# which are held so that no other tensor gets their addresses.
prepared_from: dict[int, tuple[tuple, list[Tensor]]] = {}


def checked_sizes(tensors: Tensors, scalars: Scalars) -> Sizes:
    """Checks the tensors against each other."""
    for tensor, operand, rank in zip(tensors, GIVEN, _workload.RANKS):
        if tensor.dim() != rank:
            raise Unserved(f"{NAME}: `{operand.name}` must have the shape {operand.shape}")
    sizes, device = _workload.sizes(tensors, scalars), tensors[0].device
    for tensor, operand, (shape, _) in zip(tensors, GIVEN, _workload.layouts(sizes).given):
        if tensor.dtype != operand.dtype or tensor.shape != shape or tensor.device != device:
            found = f"{tensor.dtype} {list(tensor.shape)} on {tensor.device}"
            raise Unserved(
                f"{NAME}: `{operand.name}` must be {operand.dtype} {list(shape)} on {device}, not {found}"
            )
    return sizes


def checked_plan(tensors: Tensors, scalars: Scalars) -> Plan | None:
    """None if there is no output element."""
    sizes = checked_sizes(tensors, scalars)
    if _workload.is_empty(sizes):
        return None
    if not _workload.is_promised(sizes, scalars):
        raise Unserved(MADE_FOR)
    if tensors[0].device.type != _driver.DEVICE:
        raise Unserved(f"{NAME} needs CUDA tensors")
    return plan_for(tensors[0].device, sizes)


def unwritten(tensors: Tensors, scalars: Scalars, saved: Sizes = ()) -> list[Tensor]:
    """What a call returns, with no values. `saved` has the lengths of any saved scratch."""
    layouts = _workload.layouts(checked_sizes(tensors, scalars)).made
    made = [empty(tensors[0], operand, layout) for operand, layout in zip(MADE, layouts)]
    scratch = zip(saved or [0] * len(SAVED_TYPES), SAVED_TYPES)
    return made + [tensors[0].new_empty(length, dtype=dtype) for length, dtype in scratch]


def marks(plan: Plan, tensors: Tensors) -> tuple:
    constants = [tensors[at] for at in CONSTANT]
    return plan.sizes, [
        (address_of(each), each.stride(), each.is_inference() or each._version) for each in constants
    ]


def is_prepared(kept: Tensor, plan: Plan, tensors: Tensors) -> bool:
    return prepared_from.get(address_of(kept), (None,))[0] == marks(plan, tensors)


def expect_prepared(holds: bool) -> None:
    if not holds:
        raise Unserved(f"{NAME} was prepared for other sizes, or on another device")


def arranged(plan: Plan, tensors: Tensors) -> list[Tensor]:
    """With a copy of each that the kernel cannot take where it is."""
    taken, layouts = list(tensors), plan.layouts.given
    for one, other in PAIRS:
        if overlap(tensors[one], tensors[other]):
            # What a PyTorch reference gives then depends on the order of its steps.
            if other in CHANGED or STANDS_IN:
                names = f"`{GIVEN[other].name}` and `{GIVEN[one].name}`"
                raise Unserved(
                    f"{NAME}: {names} overlap, and {'both are' if other in CHANGED else 'one is'} changed"
                )
            taken[other] = copied(tensors[other], GIVEN[other], layouts[other])
    for at in CHANGED:
        # torch.compile cannot tell an address, and so leaves one that is not aligned to the operator.
        if not (
            is_usable(taken[at], GIVEN[at], layouts[at]) or STANDS_IN and is_laid_out(taken[at], layouts[at])
        ):
            raise Unserved(f"{NAME}: `{GIVEN[at].name}` must be {GIVEN[at].layout}")
    return [usable(*each) for each in zip(taken, GIVEN, layouts)]


def forward(tensors: Tensors, scalars: Scalars, kept: Tensor | None = None) -> list[Tensor]:
    """Returns the new outputs, and then any saved scratch."""
    plan = known.find(key := _workload.key(tensors, scalars), tensors)
    taken, addresses = tensors, plan and plan.admit(tensors, scalars)
    if addresses is None:
        if (plan := checked_plan(tensors, scalars)) is None:
            return unwritten(tensors, scalars)
        taken = arranged(plan, tensors)
        addresses = [*map(address_of, taken)]
        if all(one is other for one, other in zip(taken, tensors)):
            known.add(key, tensors, plan)
    if kept is not None:
        expect_prepared(STANDS_IN or (kept.nbytes, kept.device) == (plan.bytes[PREPARE], plan.device))
    is_ready = kept is not None and is_prepared(kept, plan, tensors)
    made = plan.forward(taken, addresses, scalars, *(kept, RUN) if is_ready else ())
    for at in CHANGED:
        if taken[at] is not tensors[at]:
            tensors[at].copy_(taken[at])
    # So that a backward pass which saved the old values raises.
    _increment_version([tensors[at] for at in CHANGED])
    return made


def arranged_back(plan: Plan, saved: Tensors, incoming: Tensors) -> tuple[Tensors, Tensors]:
    operands, layouts = GIVEN + MADE, plan.layouts.given + plan.layouts.made
    saved = [
        usable(tensor, operands[at], layouts[at]) if at < len(operands) else tensor
        for at, tensor in zip(SAVED_BUFFERS, saved)
    ]
    return saved, [usable(*each) for each in zip(incoming, INCOMING, plan.layouts.incoming)]


def backward(saved: Tensors, incoming: Tensors, sizes: Sizes, scalars: Scalars) -> list[Tensor]:
    if _workload.is_empty(sizes):
        return unwritten_gradients(incoming, sizes)
    plan = plan_for(incoming[0].device, tuple(sizes))
    return plan.backward(*arranged_back(plan, saved, incoming), scalars)


def unwritten_gradients(incoming: Tensors, sizes: Sizes) -> list[Tensor]:
    return [empty(incoming[0], *each) for each in zip(OUTGOING, _workload.layouts(sizes).outgoing)]


def prepare(tensors: Tensors, scalars: Scalars) -> Tensor:
    """Repacks the constant inputs, into scratch that later calls are given."""
    plan = checked_plan(tensors, scalars)
    kept = tensors[0].new_empty(plan.bytes[PREPARE] if plan else 0, dtype=torch.uint8)
    if kept.numel():
        taken = arranged(plan, tensors)
        plan.forward(taken, [*map(address_of, taken)], scalars, kept, PREPARE)
        prepared_from[address_of(kept)] = marks(plan, tensors), [tensors[at] for at in CONSTANT]
        weakref.finalize(kept, prepared_from.pop, address_of(kept), None)
    return kept
