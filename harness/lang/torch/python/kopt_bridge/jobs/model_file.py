"""A file with `Model` and `get_inputs`, as one step for each of its examples."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from .. import launch, timing
from ..script import Script, everything_on
from . import variants
from .step import Step


@dataclass
class ModelFile:
    steps: list[Step]
    warnings: list[str]


@contextlib.contextmanager
def mode_readers() -> Iterator[set[nn.Module]]:
    """Collects the modules that are asked whether they are training."""
    found: set[nn.Module] = set()

    def read(module: nn.Module) -> bool:
        found.add(module)
        return bool(vars(module)["training"])

    nn.Module.training = property(read, lambda module, mode: vars(module).update(training=mode))
    try:
        yield found
    finally:
        del nn.Module.training


def load(job: dict[str, Any], device: str, precision: str) -> ModelFile:
    """It makes each step once, so that a fault in the file shows before anything is compiled."""
    script, train = Script(job["source"], "model.py"), job.get("train", False)
    torch.manual_seed(0)
    with everything_on(device):
        model, examples = script.model(), script.examples()
    if not isinstance(model, nn.Module):
        raise script.refusal("Model", f"`Model` gives a {type(model).__name__}\nhelp: make it an nn.Module")
    # Weights that were read from a file, and tensors made as it was imported, lie where they were put.
    others = [each for each in script.names.values() if isinstance(each, nn.Module)]
    for each in (model, *others):
        each.to(device)
    examples = pytree.tree_map_only(Tensor, lambda each: each.to(device), examples)
    timing.set_tf32(precision, timed=True)

    training = {module for module in model.modules() if module.training}
    model.train(train)
    steps = [
        Step(model, *(((), each) if isinstance(each, dict) else (tuple(each), {})), backward=train)
        for each in examples
    ]
    with mode_readers() as readers:
        for step in steps:
            step.generates, step.is_whole = calls_generate(step, [model, *others]), True
    switched = [
        path or "Model"
        for path, each in model.named_modules()
        if each in readers and each in training and not each.training
    ]
    warnings = [
        f"the model is in training mode, and was put in evaluation mode, which `{path}` depends on:"
        " dropout is off, and a BatchNorm uses its running statistics\n"
        "help: end `__init__` with `self.eval()` if that is what you mean, or add --train"
        for path in switched[:1]
    ]
    return ModelFile(steps, warnings)


def calls_generate(step: Step, models: list[nn.Module]) -> bool:
    called: list[nn.Module] = []

    def noting(module: nn.Module, generate: Any) -> Any:
        def noted(*args: Any, **kwargs: Any) -> Any:
            called.append(module)
            return generate(*args, **kwargs)

        return noted

    drivers = [model for model in models if model is not step.model or launch.drives_generation(model)]
    holders = {each for model in drivers for each in model.modules() if hasattr(each, "generate")}
    with contextlib.ExitStack() as stack, variants.eager():
        for module in holders:
            own = vars(module)
            if "generate" in own:
                stack.callback(own.__setitem__, "generate", own["generate"])
            else:
                stack.callback(own.pop, "generate")
            own["generate"] = noting(module, module.generate)
        step()
    return bool(called)
