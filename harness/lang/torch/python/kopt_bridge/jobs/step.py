"""One call of a model, which can be made again and again."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from .. import Refusal, launch
from . import variants


def tensors_in(value: object) -> list[Tensor]:
    """Within PyTorch's containers, and within mappings and dataclasses that it does not know."""
    found = []
    for leaf in pytree.tree_leaves(value):
        if isinstance(leaf, Tensor):
            found.append(leaf)
        elif isinstance(leaf, Mapping):
            found += tensors_in(dict(leaf))
        elif dataclasses.is_dataclass(leaf):
            found += tensors_in([getattr(leaf, each.name) for each in dataclasses.fields(leaf)])
    return found


def holds_state(value: object) -> bool:
    """Whether it is an object such as a cache, which a call may change."""
    return hasattr(value, "__dict__") and not isinstance(value, (Tensor, nn.Module)) and not callable(value)


def private_copy(arguments: Any) -> Any:
    def copied(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return leaf.detach().clone().requires_grad_(leaf.requires_grad)
        # An object that cannot be copied is shared.
        with contextlib.suppress(TypeError, RuntimeError, copy.Error):
            return copy.deepcopy(leaf) if holds_state(leaf) else leaf
        return leaf

    with torch.inference_mode(False):
        return pytree.tree_map(copied, arguments)


def autocasts() -> dict[str, torch.dtype]:
    return {
        each: torch.get_autocast_dtype(each) for each in ("cpu", "cuda") if torch.is_autocast_enabled(each)
    }


@functools.cache
def output_gradient(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Tensor:
    drawn = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return drawn.to(device, dtype)


@dataclass
class Step:
    model: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    method: str = "__call__"
    backward: bool = False
    # Whether it calls `generate()`, itself or through its `forward`.
    generates: bool = False
    calls: int = 1
    autocast: dict[str, torch.dtype] = field(default_factory=dict)
    # The program's, since it decides which graphs are compiled.
    has_grad: bool = False
    is_inference: bool = False
    # Each module's mode, which a program may have changed since.
    training: list[bool] = field(default_factory=list)
    # Whether it is compiled even if it has no parameters.
    is_whole: bool = False

    def __call__(self) -> tuple[Any, dict[str, Tensor]]:
        """Its output, and its parameters' gradients by name."""
        args, kwargs = pytree.tree_map(
            lambda leaf: private_copy(leaf) if holds_state(leaf) else leaf, (self.args, self.kwargs)
        )
        with self.modes():
            if self.is_whole and not self.generates:
                output = variants.call(self.model, *args, **kwargs)
            else:
                output = getattr(self.model, self.method)(*args, **kwargs)
        with torch.inference_mode(False):
            return output, self.gradients(output) if self.backward else {}

    @contextlib.contextmanager
    def modes(self) -> Iterator[None]:
        if self.training and self.training[0] != self.model.training:
            for module, mode in zip(self.model.modules(), self.training, strict=False):
                module.training = mode
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(self.is_inference))
            stack.enter_context(torch.set_grad_enabled(self.backward or self.has_grad))
            for device in autocasts() | self.autocast:
                stack.enter_context(
                    torch.autocast(device, self.autocast.get(device), device in self.autocast)
                )
            yield

    def gradients(self, output: Any) -> dict[str, Tensor]:
        """Of its loss, a result without dimensions, or else of all its results with random weights."""
        results = [each for each in tensors_in(output) if each.requires_grad]
        if not results:
            raise Refusal(
                "nothing that it returns has a gradient\nhelp: leave out --train, or return the loss"
            )
        results = [each for each in results if each.dim() == 0][:1] or results
        weights = [
            output_gradient(each.shape, each.dtype, each.device) if each.dim() else None for each in results
        ]
        parameters = {name: each for name, each in self.model.named_parameters() if each.requires_grad}
        leaves = [*parameters.values(), *(t for t in tensors_in((self.args, self.kwargs)) if t.requires_grad)]
        # Not `autograd.grad`, which a reentrant checkpoint refuses.
        before = [each.grad for each in leaves]
        for each in leaves:
            each.grad = None
        try:
            torch.autograd.backward(results, weights)
            return {name: each.grad for name, each in parameters.items() if each.grad is not None}
        finally:
            for each, gradient in zip(leaves, before, strict=True):
                each.grad = gradient

    def inner(self) -> list["Step"]:
        """The calls that give its first two tokens, or itself if it generates none."""
        found: list[Step] = []

        def note(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if sum(each.model is module for each in found) < 2:
                found.append(Step(module, private_copy(args), private_copy(kwargs), autocast=autocasts()))
            return launch.call_as_it_is(module, *args, **kwargs)

        if self.generates:
            with variants.eager(note):
                self()
        return found or [self]
