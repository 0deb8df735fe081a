"""Refuses a reference that no kernel can stand for, and says where a kernel will differ from any other."""

import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from . import Refusal, exchange
from .describe import Examples
from .effects import NoChance, Writes, at, memories, same, written
from .operation import outputs_of
from .oracle import Specs, at_precision, inputs_of, script_of, working_on

State = dict[str, tuple[object, object]]


@functools.lru_cache(maxsize=1)
def load(source: str) -> Examples:
    """With a model of its own, so that nothing that it keeps from these calls reaches the answers."""
    return Examples(script_of(source))


def review(source: str, tensors: Specs, file: str, gpu: int | None, precision: str) -> list[str]:
    examples = load(source)
    operation = examples.operation

    def watch() -> list[str]:
        with working_on(gpu, operation) as device, at_precision(precision, device):
            inputs = inputs_of(tensors, file, device)
            arguments = operation.bind(inputs)
            writes = Writes(operation.model, arguments, examples.script.tensors())
            untouched = state(operation.model)
            with NoChance(), writes.watching():
                result = operation.model(*arguments)
            # NumPy, Triton and extensions write without an operator.
            for spec in tensors:
                tensor = inputs[spec["name"]]
                is_statistic = writes.statistics.intersection(memories(tensor))
                if not is_statistic and not same(tensor, exchange.fetch(spec, file, device)):
                    raise written(spec["name"], None)
            if changes(untouched, operation.model):
                refuse_state(operation.model, arguments, outputs_of(result))
            return differences(writes, result)

    warnings = watch()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    paths = {module: path or "Model" for path, module in operation.model.named_modules()}
    if dropouts := [paths[each] for each in operation.dropouts if getattr(each, "p", 1)]:
        warnings.append(
            f"dropout is turned off, since random results cannot be checked: {listed(dropouts)} runs in"
            " evaluation mode\nhelp: call `eval()` if that is what you mean, or pass a mask in as an input"
        )
    drawn = {spec["name"] for spec in tensors if not spec["from_file"]}
    if unlike := [name for name in examples.beyond_files() if name in drawn]:
        warnings.append(
            f"the values of {listed(unlike)} are too large to keep, so kernels are checked on a fill that"
            " only resembles them\nhelp: use smaller examples, or give the values as `files` in the cases"
        )
    return warnings


def differences(writes: Writes, result: object) -> list[str]:
    found = []
    if writes.updates:
        found.append(
            f"{at(writes.updates[0])}a BatchNorm, or another norm with running statistics, is in training"
            " mode: it uses the batch's own statistics, and the kernel does not update the running ones\n"
            "help: for inference, end `__init__` with `self.eval()`, or pass `training=False`"
        )
    leaves = pytree.tree_flatten_with_path(result)[0]
    if absent := [f"result{pytree.keystr(path)}" for path, leaf in leaves if leaf is None]:
        found.append(
            f"{listed(absent)} is None, so the kernel has no such output, and later ones move up\n"
            "help: return only tensors"
        )
    return found


def refuse_state(model: nn.Module, arguments: list[Any], first: list[Tensor]) -> None:
    """For a counter, or a cache that starts empty. Atomics change outputs too, so state must change."""
    before, first = state(model), [output.clone() for output in first]
    second = outputs_of(model(*arguments))
    changed = changes(before, model)
    if changed and not all(map(same, first, second)):
        raise Refusal(
            f"it keeps `{changed[0]}` between calls, so a second call gives another answer\n"
            "help: pass that in as an argument, and return its new value"
        )


def changes(before: State, model: nn.Module) -> list[str]:
    return [name for name, (mark, _) in state(model).items() if before.get(name, (None,))[0] != mark]


def state(model: nn.Module) -> State:
    """Each number and tensor that a module holds, with a mark that changes when it does."""
    return {
        f"self.{prefix}{'.' * bool(prefix)}{key}{pytree.keystr(path)}": (
            (id(leaf), leaf.is_inference() or leaf._version) if isinstance(leaf, Tensor) else repr(leaf),
            leaf,
        )
        for prefix, module in model.named_modules()
        if not hasattr(module, "track_running_stats")
        for key, value in (vars(module) | module._buffers).items()
        if key != "_buffers"
        for path, leaf in pytree.tree_flatten_with_path(value)[0]
        if isinstance(leaf, (Tensor, int, float))
    }


def listed(names: list[str]) -> str:
    return f"`{names[0]}`" + (f" (and {len(names) - 1} more)" if len(names) > 1 else "")
