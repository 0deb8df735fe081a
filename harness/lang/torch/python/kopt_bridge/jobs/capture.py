"""Watches a running program for the calls that it makes of its models, and hands them on as steps."""

import functools
import inspect
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from .. import launch
from ..script import Function
from . import program
from .step import Step, autocasts, private_copy, tensors_in

# The program is stopped once this many calls on end were like earlier ones.
REPEATS = 8
# Of the calls that differ only in their sizes.
MOST_ALIKE = 3


def unwrapped(module: nn.Module) -> nn.Module:
    """Without what makes it wait for other processes."""
    return module.module if isinstance(module, nn.parallel.DistributedDataParallel) else module


def watch_backward(step: Step, output: Any) -> Any:
    for each in tensors_in(output):
        if each.grad_fn is not None:
            each.register_hook(lambda _: setattr(step, "backward", True))
    return output


class Capture:
    def __init__(self, answer: program.Answer, use: Callable[[list[Step]], Any], seconds: float) -> None:
        self.answer, self.use, self.seconds = answer, use, seconds
        self.steps: dict[tuple[object, ...], dict[str, Step]] = {}
        self.calls, self.repeats, self.depth, self.started = 0, 0, 0, 0.0

    def finish(self) -> Any:
        self.depth += 1
        launch.intercept(None)
        steps = [step for alike in self.steps.values() for step in alike.values()]
        return launch.call_afresh(lambda: self.use(steps))

    def note(self, module: nn.Module, method: str, args: Any, kwargs: Any) -> Step:
        if not self.steps:
            self.started = time.monotonic()
            self.answer.give_at_exit(self.finish)
        elif self.repeats >= REPEATS or time.monotonic() - self.started > self.seconds:
            self.answer.give(self.finish)
            program.end(self.answer)
        self.calls += 1
        has_grad = torch.is_grad_enabled() and method == "__call__"
        alike = self.steps.setdefault((module, method, module.training, has_grad), {})
        sizes = str([each.shape for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, Tensor)])
        if sizes in alike or len(alike) >= MOST_ALIKE:
            step = alike.get(sizes) or list(alike.values())[-1]
            step.calls, self.repeats = step.calls + 1, self.repeats + 1
            return step
        self.repeats = 0
        alike[sizes] = Step(
            model := unwrapped(module),
            private_copy(args),
            private_copy(kwargs),
            method=method,
            generates=method == "generate",
            autocast=autocasts(),
            has_grad=has_grad,
            training=[each.training for each in model.modules()],
            is_inference=torch.is_inference_mode_enabled(),
        )
        return alike[sizes]

    def watched(self, module: nn.Module, method: str, call: Any, args: Any, kwargs: Any) -> Any:
        if self.depth:
            return call(module, *args, **kwargs)
        step = self.note(module, method, args, kwargs)
        self.depth += 1
        try:
            output = call(module, *args, **kwargs)
        finally:
            self.depth -= 1
        return watch_backward(step, output)

    def __call__(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return self.watched(module, "__call__", launch.call_as_it_is, args, kwargs)

    def compile(self, original: Any, model: Any = None, **options: Any) -> Any:
        """A compiled function that calls no model is one itself."""
        if model is None:
            return functools.partial(self.compile, original, **options)
        compiled = original(model, **options)
        if not inspect.isfunction(compiled):
            return compiled
        holder = Function(compiled)

        @functools.wraps(compiled)
        def watching(*args: Any, **kwargs: Any) -> Any:
            if self.depth:
                return compiled(*args, **kwargs)
            before, output = self.calls, compiled(*args, **kwargs)
            if self.calls == before:
                watch_backward(self.note(holder, "__call__", args, kwargs), output)
            return output

        return watching

    def watch_generate(self, parent: nn.Module, name: str, child: object) -> None:
        """Called as a model is built, which is before its class's `generate` can be."""
        owner: Any = next((each for each in type(parent).__mro__ if "generate" in vars(each)), None)
        generate = vars(owner)["generate"] if owner else None
        if not callable(generate) or isinstance(generate, staticmethod) or hasattr(generate, "is_watched"):
            return

        @functools.wraps(generate)
        def watching(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            return self.watched(module, "generate", generate, args, kwargs)

        vars(watching)["is_watched"] = True
        owner.generate = watching


def start(answer: program.Answer, function: str, seconds: float, request: dict[str, Any]) -> None:
    capture = Capture(answer, lambda steps: program.named(function)(steps, **request), seconds)
    nn.modules.module.register_module_module_registration_hook(capture.watch_generate)
    torch.compile = functools.partial(capture.compile, torch.compile)
    torch.compiler.set_stance("force_eager")
    launch.intercept(capture, launch.TRACERS)
