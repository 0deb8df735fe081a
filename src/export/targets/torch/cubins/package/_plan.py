"""All that follows from a device and the sizes: what to allocate, and what to launch."""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from . import _kernels, _workload
from ._driver import current_device, empty_here
from ._launch import TOO_NARROW, Launches
from ._sizing import FIRST_SCRATCH, Sizing, address_of, forms
from ._spec import BACKWARD, PREPARE, RUN, SAVED, Scalars, Sizes, Tensors, Unserved
from ._workload import MADE, OUTGOING, SAVED_TYPES


def bytes_form(size: int) -> tuple:
    return (size,), (1,), torch.uint8


class Plan(Sizing):
    def __init__(self, device: torch.device, sizes: Sizes) -> None:
        super().__init__(device, sizes)
        self.steps = _kernels.steps(self.variant, sizes)
        if not all(0 <= size < 2**31 for step in self.steps for size in step.geometry):
            raise Unserved(TOO_NARROW)
        self.launches: dict[int, Launches] = {}

        # What the forward pass allocates for itself, with prepared scratch at hand and without.
        needs = self.bytes[RUN], self.bytes[RUN] + self.bytes[PREPARE]
        self.working = [bytes_form(size) if size else None for size in needs]

        self.made = forms(MADE, self.layouts.made) + [bytes_form(self.bytes[SAVED])] * len(SAVED_TYPES)
        self.outgoing = forms(OUTGOING, self.layouts.outgoing)

    def empty(self, shape: tuple, strides: tuple, dtype: torch.dtype) -> Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=self.device)

    def bind(self, phases: int) -> Launches:
        steps = [step for step in self.steps if step.phase & phases]
        zeroed = [
            (FIRST_SCRATCH + at, each.bytes)
            for at, each in enumerate(self.scratch)
            if each.is_zeroed and each.bytes and phases & (RUN if each.phases == SAVED else each.phases)
        ]
        made = Launches(self.index, self.variant, _kernels.CARVEOUTS[self.variant], steps, zeroed)
        return self.launches.setdefault(phases, made)

    def forward(
        self,
        tensors: Tensors,
        addresses: list[int],
        scalars: Scalars,
        kept: Tensor | None = None,
        phases: int = PREPARE | RUN,
    ) -> list[Tensor]:
        """Returns the new outputs, and then any saved scratch. `kept` holds the scratch that is prepared."""
        made, empty = [], empty_here if current_device() == self.index else self.empty
        for shape, strides, dtype in self.made:
            made.append(tensor := empty(shape, strides, dtype))
            addresses.append(tensor.data_ptr())
        if self.pieces:
            saved, form = addresses[-1], self.working[kept is None]
            start = address_of(_held := empty(*form)) if form else 0
            prepared = start + self.bytes[RUN] if kept is None else address_of(kept)
            for kind, offset in self.pieces:
                addresses.append(
                    offset + (saved if kind == SAVED else prepared if kind == PREPARE else start)
                )
        (self.launches.get(phases) or self.bind(phases)).run(addresses, scalars)
        return made

    def backward(self, saved: Tensors, incoming: Tensors, scalars: Scalars) -> list[Tensor]:
        """Returns the outgoing gradients."""
        empty = empty_here if current_device() == self.index else self.empty
        outgoing, addresses = [empty(*form) for form in self.outgoing], [0] * FIRST_SCRATCH
        for buffer, tensor in zip(_workload.SAVED_BUFFERS, saved):
            addresses[buffer] = address_of(tensor)
        if self.pieces:
            block, size = addresses[-1], self.bytes[BACKWARD]
            start = address_of(_held := empty(*bytes_form(size))) if size else 0
            addresses += [offset + (block if kind == SAVED else start) for kind, offset in self.pieces]
        addresses += map(address_of, (*incoming, *outgoing))
        (self.launches.get(BACKWARD) or self.bind(BACKWARD)).run(addresses, scalars)
        return outgoing


plan_for = functools.lru_cache(maxsize=1024)(Plan)
