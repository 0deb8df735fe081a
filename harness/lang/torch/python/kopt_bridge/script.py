"""A user's file: its function or module, and its example arguments."""

import ast
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from . import Refusal, at, recurrent, source

Made = TypeVar("Made")

MODULE = "kopt_script"
NO_INPUTS = (
    "it has no `get_inputs`\nhelp: add `def get_inputs()`, which returns example arguments; "
    "or for a whole program, use `kopt profile -- python FILE`"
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
        if self.device == "meta" and recurrent.is_layer(func, args):
            return recurrent.in_one_step(func, *args)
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

    def __init__(self, text: str, file_name: str) -> None:
        # A program that is given by mistake would run, and write its files.
        tree = ast.parse(text, file_name)
        stars = any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree))
        if "get_inputs" not in text and not stars:
            raise Refusal(NO_INPUTS)
        self.module = source.load(text, file_name, MODULE)
        self.names, self.file_name = vars(self.module), file_name
        if "get_inputs" not in self.names:
            raise Refusal(NO_INPUTS)

    def subject(self) -> str:
        """The name of what is to be optimized."""
        own = [
            name
            for name, value in self.names.items()
            if inspect.isfunction(value) and value.__module__ == MODULE and not name.startswith(("get_", "_"))
        ]
        named = [name for name in ("Model", "op") if name in self.names]
        if not named and len(own) != 1:
            raise Refusal(
                "it is not clear what to optimize\nhelp: name the function `op`, or the module `Model`"
            )
        return [*named, *own][0]

    def model(self) -> nn.Module:
        if self.subject() == "Model":
            return self.names["Model"](*self.names.get("get_init_inputs", list)())
        return Function(self.names[self.subject()])

    def is_kernelbench(self) -> bool:
        return {"Model", "get_init_inputs"} <= self.names.keys() and "get_more_inputs" not in self.names

    def tensors(self) -> dict[str, Tensor]:
        """Those that it keeps in global variables."""
        return {name: value for name, value in self.names.items() if isinstance(value, Tensor)}

    def inputs(self) -> list[Any] | dict[str, Any]:
        return self.as_arguments(self.names["get_inputs"](), "get_inputs")

    def examples(self) -> list[list[Any] | dict[str, Any]]:
        """`get_inputs()`, and then each of `get_more_inputs()`."""
        first, more = self.inputs(), self.names.get("get_more_inputs", list)()
        if isinstance(more, dict):
            raise self.refusal("get_more_inputs", "it returns a dict\nhelp: return a list of examples")
        return [first, *(self.as_arguments(each, "get_more_inputs") for each in more)]

    def as_arguments(self, inputs: object, function: str) -> list[Any] | dict[str, Any]:
        if isinstance(inputs, Tensor):
            return [inputs]
        if not isinstance(inputs, (list, tuple, dict)):
            raise self.refusal(
                function,
                f"its example inputs are a {type(inputs).__name__}\n"
                "help: return a list of arguments, or a dict of them by name",
            )
        return inputs if isinstance(inputs, dict) else list(inputs)

    def refusal(self, function: str, text: str) -> Refusal:
        """With the line on which one of the file's functions starts."""
        code = getattr(self.names.get(function), "__code__", None)
        return Refusal(
            at(code.co_firstlineno if code and code.co_filename == self.file_name else None) + text
        )
