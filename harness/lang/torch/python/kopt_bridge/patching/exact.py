"""A step's results, as they are and in a wider type."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .. import oracle
from ..jobs import Step, variant
from ..jobs.step import tensors_in
from . import state
from .errors import Results


def results(step: Step) -> Results:
    """Its outputs, changed buffers and gradients. The step and the model stay as they were."""
    step, _ = state.with_own_inputs(step)
    with state.restored(step.model) as snapshot:
        before = snapshot.values
        torch.manual_seed(0)
        output, gradients = step()
        found = {("output", f"output {at}"): each for at, each in enumerate(tensors_in(output))}
        for name, each in state.held(step.model).items():
            if name not in before or each.shape != before[name].shape or not each.equal(before[name]):
                found["output", name] = each
        found |= {("gradient", name): each for name, each in gradients.items()}
        # The next call of a CUDA graph writes over its results.
        return {key: each.detach().to_dense().clone() for key, each in found.items() if each.numel()}


def rounding(step: Step) -> float:
    """That of the narrowest type that it computes in."""
    tensors = [*step.model.parameters(), *tensors_in((step.args, step.kwargs))]
    types = [each.dtype for each in tensors if each.is_floating_point() and each.itemsize > 1]
    return float(max(torch.finfo(each).eps for each in (*types, *step.autocast.values(), torch.float32))) / 2


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    backends = [torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn]
    before = [each.fp32_precision for each in backends]
    try:
        for each in backends:
            each.fp32_precision = "ieee"
        yield
    finally:
        for each, precision in zip(backends, before, strict=True):
            each.fp32_precision = precision


def recompute_layers(model: nn.Module) -> None:
    """So that a backward pass holds one layer's tensors at a time."""
    for child in model.children():
        if isinstance(model, nn.ModuleList):
            child.forward = functools.partial(checkpoint, child.forward, use_reentrant=False)
        else:
            recompute_layers(child)


def exact(step: Step) -> tuple[Results, str | None]:
    """With the name of the type, or None if it runs in none that is wider than its own."""
    is_narrow = rounding(step) > torch.finfo(torch.float32).eps

    def attempt(wider: torch.dtype, mode: oracle.Mode, saves_memory: bool) -> Results:
        wide, inputs = state.with_own_inputs(dataclasses.replace(step, autocast={}))
        tensors = [*inputs, *step.model.parameters(), *state.held(step.model).values()]
        with state.restored(step.model), state.widened(tensors, wider) as types, without_tf32():
            if saves_memory:
                recompute_layers(step.model)
            return results(UnderMode(**vars(wide), mode=functools.partial(mode, types)))

    def run(wider: torch.dtype | None, mode: oracle.Mode = contextlib.nullcontext) -> Any:
        if wider is None:
            return results(step), None
        # For 16 bits float32 is as good, in half the memory.
        if is_narrow == (wider is torch.float64):
            return None
        with contextlib.suppress(torch.OutOfMemoryError):
            return attempt(wider, mode, False), str(wider).removeprefix("torch.")
        return attempt(wider, mode, True), str(wider).removeprefix("torch.")

    with variant("eager"):
        found: Any = oracle.widest(run, may_widen=not is_narrow)
    return found[0], found[1]


@dataclasses.dataclass
class UnderMode(Step):
    """Only the model's own work is under the mode."""

    mode: Any = contextlib.nullcontext

    def __call__(self) -> tuple[Any, dict[str, Tensor]]:
        with self.mode():
            return super().__call__()
