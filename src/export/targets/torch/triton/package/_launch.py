"""A pass's new tensors and its launches. The tensors may be real, or those that torch.compile traces with."""

from __future__ import annotations

from torch import Tensor

from . import _kernels
from ._arithmetic import padded
from ._layout import empty
from ._sizing import FIRST_SCRATCH
from ._spec import BACKWARD, PREPARE, RUN, SAVED, Layouts, Scalars, Scratch, Sizes, Tensors, Unserved
from ._terms import TOO_NARROW, Launch
from ._workload import GIVEN, INCOMING, MADE, OUTGOING, SAVED_BUFFERS

NO_GRADIENTS = [None] * len(INCOMING + OUTGOING)


def allocated(like: Tensor, piece: Scratch) -> Tensor:
    make = like.new_zeros if piece.is_zeroed else like.new_empty
    return make(piece.bytes // piece.dtype.itemsize, dtype=piece.dtype)


class Passes:
    """Each method returns what its pass makes, and the launches that will fill it."""

    def __init__(self, sizes: Sizes, layouts: Layouts) -> None:
        self.sizes, self.layouts, self.variant = sizes, layouts, _kernels.route(sizes)
        self.scratch = _kernels.scratch(self.variant, sizes)

    def forward(
        self, tensors: Tensors, scalars: Scalars, kept: Tensor | None = None, phases: int = PREPARE | RUN
    ) -> tuple[list[Tensor], list[Launch]]:
        """It makes the new outputs, and then any saved scratch. `kept` holds the scratch that is prepared."""
        like, scratch, offset = tensors[0], [], 0
        for each in self.scratch:
            if each.phases == PREPARE and kept is not None:
                piece = kept[offset : offset + each.bytes].view(each.dtype)
                scratch.append(piece.zero_() if each.is_zeroed and phases & PREPARE else piece)
                offset += padded(each.bytes)
            else:
                scratch.append(None if each.phases == BACKWARD else allocated(like, each))
        made = [empty(like, *each) for each in zip(MADE, self.layouts.made)]
        made += [piece for piece, each in zip(scratch, self.scratch) if each.phases == SAVED]
        return made, self.launches(phases, [*tensors, *made, *scratch, *NO_GRADIENTS], scalars)

    def backward(
        self, saved: Tensors, incoming: Tensors, scalars: Scalars
    ) -> tuple[list[Tensor], list[Launch]]:
        """It makes the outgoing gradients."""
        like, buffers = incoming[0], [None] * FIRST_SCRATCH
        for buffer, tensor in zip(SAVED_BUFFERS, saved):
            buffers[buffer] = tensor
        left = iter(buffers[len(GIVEN) + len(MADE) :])
        for each in self.scratch:
            buffers.append(
                next(left)
                if each.phases == SAVED
                else allocated(like, each)
                if each.phases == BACKWARD
                else None
            )
        outgoing = [empty(like, *each) for each in zip(OUTGOING, self.layouts.outgoing)]
        return outgoing, self.launches(BACKWARD, [*buffers, *incoming, *outgoing], scalars)

    def launches(self, phases: int, buffers: list[Tensor | None], scalars: Scalars) -> list[Launch]:
        found = _kernels.launches(self.variant, phases, self.sizes, buffers, scalars)
        if not all(0 <= size < 2**31 for launch in found for size in launch.grid):
            raise Unserved(TOO_NARROW)
        return found
