"""One model with the kernels, which leaves the rest of the program as it is."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from . import _contents, _launch, enable
from ._notice import unhooked

NO_GRADIENT = (
    "the model was profiled for inference, so in evaluation mode `patched` records no gradient\n"
    f"help: call `{__package__}.enable()`, and then the model itself"
)


class NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: object, anchor: Tensor, *outputs: Tensor) -> tuple[Tensor, ...]:
        # Autograd would forbid the caller to change an output that is a view.
        return tuple(each.detach() for each in outputs)

    @staticmethod
    def backward(*_: object) -> None:
        raise RuntimeError(NO_GRADIENT)


def tensors_in(value: object) -> list[Tensor]:
    return [each for each in pytree.tree_leaves(value) if isinstance(each, Tensor)]


def compiled(model: Callable[..., object]) -> Callable[..., object]:
    if isinstance(model, torch.nn.Module) and _launch.drives_generation(model):
        enable()
        return model
    try:
        from . import _hook

        options = torch._inductor.list_mode_options(_contents.MODE or "default")
        return torch.compile(model, options={**options, **_hook.settings()})
    # What is private to PyTorch may break in any way.
    except Exception as error:
        unhooked(error)
        return torch.compile(model, mode=_contents.MODE)


def patched(model: Callable[..., object]) -> Callable[..., object]:
    """It shares the model's weights, and returns its output tensors in order."""
    fast, anchor = compiled(model), torch.empty(0, requires_grad=True)

    def call(*args: object, **kwargs: object) -> object:
        trains = _contents.TRAINS or getattr(model, "training", False)
        is_asked = trains or any(each.requires_grad for each in tensors_in((args, kwargs)))
        # A graph that saves tensors for a backward pass has other parts than those that were profiled.
        with torch.set_grad_enabled(torch.is_grad_enabled() and is_asked):
            outputs = tensors_in(fast(*args, **kwargs))
            # The next call of a CUDA graph writes over them.
            outputs = [each.clone() for each in outputs] if _contents.MODE else outputs
        if torch.is_grad_enabled() and not is_asked:
            outputs = NoGradient.apply(anchor, *outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return call
