"""What follows from a device and the sizes, however the kernels are launched.

A kernel's buffers are numbered: the given tensors, the made ones, those that hold saved scratch, each
piece of scratch, the incoming gradients and the outgoing ones.
"""

from __future__ import annotations

import torch
from torch import Tensor

from . import _kernels, _workload
from ._arithmetic import padded
from ._layout import region, regions_meet, strides_of
from ._spec import BACKWARD, PREPARE, RUN, SAVED, Layout, Operand, Scalars, Sizes, Tensors, Unserved
from ._workload import CHANGED, GIVEN, MADE, NAME, SAVED_TYPES

FIRST_SCRATCH = len(GIVEN) + len(MADE) + len(SAVED_TYPES)
# Each changed tensor with each other one, once.
PAIRS = [
    (one, other) for one in CHANGED for other in range(len(GIVEN)) if other not in CHANGED or other < one
]

address_of = Tensor.data_ptr


def forms(operands: tuple[Operand, ...], layouts: list[Layout]) -> list[tuple]:
    return [(tuple(layout[0]), strides_of(layout), each.dtype) for each, layout in zip(operands, layouts)]


class Sizing:
    def __init__(self, device: torch.device, sizes: Sizes) -> None:
        self.device, self.index, self.sizes = device, device.index, sizes
        if not _kernels.serves(sizes):
            raise Unserved(f"{NAME} has no kernel for these sizes")
        self.variant, self.layouts = _kernels.route(sizes), _workload.layouts(sizes)

        # The scratch of each kind is one block, in which a piece has an offset.
        self.scratch, self.pieces = _kernels.scratch(self.variant, sizes), []
        self.bytes = dict.fromkeys([PREPARE, RUN, SAVED, BACKWARD], 0)
        for each in self.scratch:
            self.pieces.append((each.phases, self.bytes[each.phases]))
            self.bytes[each.phases] += padded(each.bytes)

        self.regions = [region(*each) for each in forms(GIVEN, self.layouts.given)] if PAIRS else []
        self.pairs = [(one, other, -self.regions[other][0], self.regions[one][0]) for one, other in PAIRS]

    def admit(self, tensors: Tensors, scalars: Scalars) -> list[int] | None:
        """The addresses of tensors that have this plan's layouts, if they and the scalars will do."""
        if (addresses := _workload.admit(self.sizes, tensors, scalars)) is None:
            return None
        for one, other, before, after in self.pairs:
            distance = addresses[other] - addresses[one]
            if before < distance < after and regions_meet(self.regions[one], self.regions[other], distance):
                return None
        return addresses
