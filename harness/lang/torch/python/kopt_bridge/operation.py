"""A user's file as one operation: its model, its example inputs, and a C name for each tensor."""

import inspect
import linecache
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from . import Refusal

Made = TypeVar("Made")

RESERVED = set(
    """alignas and asm auto bool break case char const default delete do double else enum export extern
    float for friend goto half if inline int long new not operator or out private public register
    return short signed static struct switch template this union unsigned using void volatile while
    xor""".split()
)


class Relocated(TorchFunctionMode):
    """Overrides any device that the code names."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if kwargs.get("device") is not None:
            kwargs["device"] = self.device
        if func is Tensor.cuda:
            return args[0].to(self.device)
        if func is Tensor.to:
            args = [self.device if isinstance(each, (str, torch.device)) else each for each in args]
        return func(*args, **kwargs)


@contextmanager
def everything_on(device: str) -> Iterator[None]:
    with torch.device(device), Relocated(device):
        yield


def without_memory(make: Callable[[], Made]) -> Made:
    """Makes tensors that have only shapes, or else real ones if the code looks at their values."""
    try:
        with everything_on("meta"):
            return make()
    except (RuntimeError, TypeError):
        with everything_on("cpu"):
            return make()


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


class Script:
    """The file, once it has run."""

    def __init__(self, source: str, file_name: str) -> None:
        self.module = sys.modules["kopt_script"] = ModuleType("kopt_script")
        linecache.cache[file_name] = (len(source), None, source.splitlines(keepends=True), file_name)
        exec(compile(source, file_name, "exec"), vars(self.module))
        if not hasattr(self.module, "get_inputs"):
            raise Refusal(
                "it has no `get_inputs`\nhelp: add `def get_inputs()`, which returns example arguments"
            )

    def model(self) -> nn.Module:
        names = vars(self.module)
        if "Model" in names:
            return names["Model"](*names.get("get_init_inputs", list)())
        own = [
            value
            for name, value in names.items()
            if inspect.isfunction(value)
            and value.__module__ == "kopt_script"
            and not name.startswith(("get_", "_"))
        ]
        if "op" not in names and len(own) != 1:
            raise Refusal(
                "it is not clear what to optimize\nhelp: name the function `op`, or the module `Model`"
            )
        return Function(names["op"] if "op" in names else own[0])

    def tensors(self) -> dict[str, Tensor]:
        """Those that it keeps in global variables."""
        return {name: value for name, value in vars(self.module).items() if isinstance(value, Tensor)}

    def inputs(self) -> list[Any]:
        return as_arguments(self.module.get_inputs())

    def examples(self) -> list[list[Any]]:
        """`get_inputs()`, and then each of `get_more_inputs()`."""
        return [self.inputs(), *map(as_arguments, getattr(self.module, "get_more_inputs", list)())]


def as_arguments(inputs: object) -> list[Any]:
    if isinstance(inputs, Tensor):
        return [inputs]
    if not isinstance(inputs, (list, tuple)):
        raise Refusal(f"its example inputs are a {type(inputs).__name__}\nhelp: return a list of arguments")
    return list(inputs)


@dataclass
class Slot:
    """Where a module keeps a tensor."""

    path: str
    holder: dict[str, Any]
    key: str
    # Running statistics that training mode writes and never reads.
    is_statistic: bool


def slots(model: nn.Module) -> Iterator[tuple[Slot, Tensor]]:
    for prefix, module in model.named_modules():
        is_norm = hasattr(module, "track_running_stats")
        for holder in (module._parameters, module._buffers, vars(module)):
            for key, tensor in holder.items():
                if isinstance(tensor, Tensor):
                    counts = is_norm and holder is module._buffers
                    is_statistic = counts and (module.training or key == "num_batches_tracked")
                    yield Slot(f"{prefix}.{key}".lstrip("."), holder, key, is_statistic), tensor


def parameter_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        # PyTorch's own functions have no signature.
        return []
    return [each.name for each in parameters if each.kind != each.VAR_POSITIONAL]


class Operation:
    def __init__(self, model: nn.Module, example: list[Any]) -> None:
        self.model, self.taken = model, RESERVED | {f"out{place}" for place in range(256)}
        self.dropouts = [
            each for each in model.modules() if "Dropout" in type(each).__name__ and each.training
        ]
        for dropout in self.dropouts:
            dropout.eval()

        named = parameter_names(model.forward)
        self.leaves, self.structure = pytree.tree_flatten(example)
        labels = [
            label
            for label, argument in zip(named + ["x"] * len(example), example, strict=False)
            for _ in pytree.tree_leaves(argument)
        ]
        # By their place among the leaves.
        self.arguments = {
            place: self.name(labels[place])
            for place, leaf in enumerate(self.leaves)
            if isinstance(leaf, Tensor)
        }

        self.held: dict[str, Tensor] = {}
        self.slots: list[tuple[Slot, str | Tensor]] = []
        names: dict[int, str] = {}
        for slot, tensor in list(slots(model)):
            if not slot.is_statistic and id(tensor) not in names:
                names[id(tensor)] = self.name(slot.path)
                self.held[names[id(tensor)]] = tensor
            self.slots.append((slot, names.get(id(tensor), tensor)))

    def name(self, label: str) -> str:
        name = re.sub(r"[^A-Za-z0-9]+", "_", label).strip("_")
        name = name if name[:1].isalpha() else f"t{name}"
        free = next(
            each for each in (name, *(f"{name}_{n}" for n in range(1, 9999))) if each not in self.taken
        )
        self.taken.add(free)
        return free

    def tensors(self, example: list[Any]) -> dict[str, Tensor]:
        """An example's tensors and then the model's."""
        leaves, structure = pytree.tree_flatten(example)
        others = [place for place in range(len(leaves)) if place not in self.arguments]
        if structure != self.structure or any(leaves[place] != self.leaves[place] for place in others):
            raise Refusal(
                "its examples differ in more than their tensors\nhelp: keep other arguments the same"
            )
        return {name: leaves[place] for place, name in self.arguments.items()} | self.held

    def bind(self, tensors: dict[str, Tensor]) -> list[Any]:
        """Puts the model's tensors in it, and returns the arguments to call it with."""
        missing = [name for name in (*self.arguments.values(), *self.held) if name not in tensors]
        if missing:
            raise Refusal(
                f"the signature lacks `{missing[0]}`\nhelp: let kopt derive it from the Python file"
            )
        first = next(iter(tensors.values()))
        for slot, source in self.slots:
            if isinstance(source, str):
                slot.holder[slot.key] = tensors[source]
            else:
                floats = (tensors[name].dtype for name in self.held if tensors[name].is_floating_point())
                dtype = next(floats, first.dtype) if source.is_floating_point() else source.dtype
                slot.holder[slot.key] = torch.ones(source.shape, dtype=dtype, device=first.device)
        leaves = [
            tensors[self.arguments[place]] if place in self.arguments else leaf
            for place, leaf in enumerate(self.leaves)
        ]
        return list(pytree.tree_unflatten(leaves, self.structure))


def outputs_of(result: object) -> list[Tensor]:
    outputs = [leaf for leaf in pytree.tree_leaves(result) if leaf is not None]
    if not outputs or not all(isinstance(output, Tensor) for output in outputs):
        raise Refusal("it does not return tensors\nhelp: return a tensor, or a tuple of them")
    return outputs
