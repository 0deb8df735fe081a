"""The tensors that a step reads: other values for them, wider types, and the way back."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ..jobs import Step
from ..jobs.step import holds_state, private_copy


def with_own_inputs(step: Step) -> tuple[Step, list[Tensor]]:
    """With the copies of its tensors, those within a cache too."""
    found: list[Tensor] = []

    def copied(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            found.append(private_copy(leaf))
            return found[-1]
        if holds_state(leaf):
            # An object that cannot be copied is shared, and so must stay as it is.
            with contextlib.suppress(TypeError, RuntimeError, copy.Error):
                memo: dict[int, Any] = {}
                leaf = copy.deepcopy(leaf, memo)
                found.extend(each for each in memo.values() if isinstance(each, Tensor))
        return leaf

    args, kwargs = pytree.tree_map(copied, (step.args, step.kwargs))
    return dataclasses.replace(step, args=args, kwargs=kwargs), found


def varied(step: Step) -> Step:
    """Values that the profile did not see, in a form that the model still takes."""
    step, tensors = with_own_inputs(step)
    generator = torch.Generator().manual_seed(1)
    for each in (tensor.data for tensor in tensors):
        if each.is_floating_point() and each.itemsize > 1:
            # Signs, zeros, infinities and upper bounds may mean something, and a mask has only a few values.
            if each.flatten()[: 1 << 16].float().unique().numel() > 2:
                each.mul_(torch.empty(each.shape).uniform_(0.5, 1, generator=generator).to(each.device))
        elif each.dim() > 1 and not (each.is_floating_point() or each.is_complex()):
            # Tokens change places. Positions and masks, which are in order, do not.
            left, right = each[..., :-1], each[..., 1:]
            if (left < right).any() and (left > right).any() and each.dtype is not torch.bool:
                each.copy_(each.roll(1, -1))
    return step


def held(model: nn.Module) -> dict[str, Tensor]:
    """Its buffers, and the tensors that are plain attributes."""
    return {
        f"{path}.{name}".lstrip("."): each
        for path, module in model.named_modules()
        for name, each in (module._buffers | vars(module)).items()
        if isinstance(each, Tensor)
    }


class Snapshot:
    """What a step may change in a model."""

    def __init__(self, model: nn.Module) -> None:
        self.tensors = held(model)
        self.values = {name: each.detach().clone() for name, each in self.tensors.items()}
        self.places = [
            (each, dict(each)) for module in model.modules() for each in (vars(module), module._buffers)
        ]

    def restore_values(self) -> None:
        for name, each in self.tensors.items():
            if each.shape == self.values[name].shape and not each.equal(self.values[name]):
                with torch.inference_mode(each.is_inference()):
                    each.data.copy_(self.values[name])

    def restore(self) -> None:
        for place, before in self.places:
            for key in place.keys() - before.keys():
                del place[key]
            # Any write to one makes Dynamo's guards slower.
            place.update({key: each for key, each in before.items() if place.get(key, self) is not each})
        self.restore_values()


@contextlib.contextmanager
def restored(model: nn.Module) -> Iterator[Snapshot]:
    snapshot = Snapshot(model)
    try:
        yield snapshot
    finally:
        snapshot.restore()


@contextlib.contextmanager
def widened(tensors: list[Tensor], wider: torch.dtype) -> Iterator[list[tuple[Tensor, torch.dtype]]]:
    """In place, since not every model can be copied. Yields each with the type that it had."""
    narrow = {
        id(each): each for each in tensors if each.is_floating_point() and 1 < each.itemsize < wider.itemsize
    }
    before = [(each, each.data, each.grad if each.is_leaf else None) for each in narrow.values()]
    try:
        for each, data, _ in before:
            each.grad, each.data = None, data.to(wider)
        yield [(each, data.dtype) for each, data, _ in before]
    finally:
        for each, data, gradient in before:
            each.data, each.grad = data, gradient
