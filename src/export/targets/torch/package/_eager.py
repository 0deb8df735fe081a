"""Makes an eager call without the dispatcher, and checks only what may differ from an earlier one."""

from __future__ import annotations

import torch
from torch import Tensor, get_autocast_dtype, is_grad_enabled
from torch._C import _increment_version, _is_any_autocast_enabled, _is_torch_function_mode_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from . import _run
from ._driver import DEVICE
from ._gradient import differentiate_plain
from ._known import Known, are_plain
from ._layout import copied, is_laid_out
from ._operator import dispatch
from ._spec import RUN, Scalars, Tensors
from ._workload import CHANGED, GIVEN, INCOMING, admit, key

known = Known()


def again(tensors: Tensors, scalars: Scalars, kept: Tensor | None) -> Tensors | None:
    """The new outputs, if a call like this one has been through `first`."""
    if is_dynamo_compiling() or _is_torch_function_mode_enabled() or forward_ad._current_level >= 0:
        return None
    try:
        alike = known[
            key(tensors, scalars),
            is_grad_enabled(),
            _is_any_autocast_enabled() and get_autocast_dtype(DEVICE),
        ]
    except (KeyError, TypeError, AttributeError):
        # A symbolic size has no hash, and what is no tensor has no shape.
        return None
    for matches, entry in alike:
        if matches(*tensors):
            plan, is_tracked, to_copy = entry
            break
    else:
        return None

    if kept is not None and not _run.is_prepared(kept, plan, tensors):
        return None
    if to_copy:
        tensors = list(tensors)
        for at in to_copy:
            tensors[at] = copied(tensors[at], GIVEN[at], plan.layouts.given[at])
    addresses = plan.admit(tensors, scalars) if CHANGED else admit(plan.sizes, tensors, scalars)
    if addresses is None:
        return None
    if is_tracked:
        return differentiate_plain((plan, addresses, scalars), *tensors)
    if kept is None:
        made = plan.forward(tensors, addresses, scalars)
    else:
        made = plan.forward(tensors, addresses, scalars, kept, RUN)
    if CHANGED:
        # So that a backward pass which saved the old values raises.
        _increment_version([tensors[at] for at in CHANGED])
    return made


def remember(tensors: Tensors, scalars: Scalars) -> None:
    is_tracked = is_grad_enabled() and any(each.requires_grad for each in tensors)
    if (is_tracked and not INCOMING) or (plan := _run.checked_plan(tensors, scalars)) is None:
        return
    to_copy = [at for at, layout in enumerate(plan.layouts.given) if not is_laid_out(tensors[at], layout)]
    # A copy would hide an overlap.
    if not (to_copy and CHANGED):
        modes = is_grad_enabled(), _is_any_autocast_enabled() and get_autocast_dtype(DEVICE)
        known.add((key(tensors, scalars), *modes), tensors, (plan, is_tracked, to_copy))


def first(tensors: Tensors, scalars: Scalars, kept: Tensor | None) -> Tensors:
    """Takes any call that `again` does not."""
    if not is_dynamo_compiling() and are_plain(tensors) and not tensors[0].is_meta:
        with torch._C.DisableTorchFunction():
            remember(tensors, scalars)
        if (made := again(tensors, scalars, kept)) is not None:
            return made
    return dispatch(tensors, scalars, kept)


def call(tensors: Tensors, scalars: Scalars, kept: Tensor | None = None) -> Tensors:
    """Raises for what the kernel does not serve."""
    made = again(tensors, scalars, kept)
    return first(tensors, scalars, kept) if made is None else made
