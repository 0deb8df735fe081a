"""Launches the kernels on real tensors, through Triton."""

from __future__ import annotations

import contextvars
import functools

import torch
import triton
from torch import Tensor

from . import _driver
from ._entry import entered
from ._launch import Passes
from ._sizing import Sizing
from ._spec import PREPARE, RUN, Scalars, Sizes, Tensors, Unserved
from ._terms import Launch
from ._workload import NAME


class Plan(Sizing):
    def __init__(self, device: torch.device, sizes: Sizes) -> None:
        if reason := _driver.objection(device.index):
            raise Unserved(f"{NAME} does not run here, because {reason}")
        super().__init__(device, sizes)
        self.passes = Passes(sizes, self.layouts)

    def forward(
        self,
        tensors: Tensors,
        addresses: list[int],
        scalars: Scalars,
        kept: Tensor | None = None,
        phases: int = PREPARE | RUN,
    ) -> list[Tensor]:
        """Returns the new outputs, and then any saved scratch. `kept` holds the scratch that is prepared."""
        made, launches = self.passes.forward(tensors, scalars, kept, phases)
        # In a context of its own, so that the program keeps any allocator that it gave Triton.
        contextvars.copy_context().run(self.launch, tensors[0], launches)
        return made

    def backward(self, saved: Tensors, incoming: Tensors, scalars: Scalars) -> list[Tensor]:
        """Returns the outgoing gradients."""
        outgoing, launches = self.passes.backward(saved, incoming, scalars)
        contextvars.copy_context().run(self.launch, incoming[0], launches)
        return outgoing

    def launch(self, like: Tensor, launches: list[Launch]) -> None:
        triton.set_allocator(self.allocate)
        entries = [*map(entered, launches)]
        with torch.cuda.device_of(like):
            # A new thread has no context, and Triton makes a tensor descriptor before it looks for one.
            if like.is_cuda:
                torch.cuda.set_device(like.device)
            for each, (entry, arguments) in zip(launches, entries):
                entry[each.grid](*arguments, **each.options)

    def allocate(self, size: int, align: int, stream: int | None) -> Tensor:
        """For the tensor descriptors that a kernel makes."""
        return torch.empty(size, dtype=torch.uint8, device=self.device)


plan_for = functools.lru_cache(maxsize=1024)(Plan)
