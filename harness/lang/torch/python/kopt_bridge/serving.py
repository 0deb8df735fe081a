"""Keeps a patched model to what was profiled. This source is copied into `patched.py`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, function: Callable[..., Any], *values: Any) -> Any:
        # Autograd would forbid the caller to change an output that is a view.
        return pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, function(*values))

    @staticmethod
    def backward(*_: Any) -> Any:
        raise RuntimeError("the patched model has no gradient\nhelp: train the original model")


def _form(value: object) -> object:
    return (value.dtype, tuple(value.shape)) if isinstance(value, torch.Tensor) else repr(value)


def _inputs(inputs: tuple[Any, ...]) -> dict[str, Any]:
    return {f"inputs{pytree.keystr(path)}": leaf for path, leaf in pytree.tree_flatten_with_path(inputs)[0]}


def _place(model: torch.nn.Module, path: str) -> tuple[dict[str, Any], str]:
    """Where the model keeps an attribute, so that each call sees its present value."""
    prefix, _, key = path.rpartition(".")
    module = model.get_submodule(prefix)
    return next((each for each in (module._parameters, module._buffers) if key in each), vars(module)), key


def _refuse(name: str, found: object, wanted: object) -> None:
    fix = "call `model.eval()`" if name.endswith("training") else "profile it again, or call the original"
    raise ValueError(f"the patched model serves {name} = {wanted}, not {found}\nhelp: {fix}")


def _check_origin(names: list[str], folder: Path) -> None:
    for name in names:
        if folder not in Path(sys.modules[name].__file__ or "").resolve().parents:
            raise ImportError(f"`{name}` is another model's kernel\nhelp: give each patched model a process")


def _serve(
    model: torch.nn.Module,
    function: Callable[..., Any],
    constants: dict[str, torch.Tensor],
    held: list[str],
    attributes: dict[str, object],
    arguments: dict[str, object],
) -> Callable[..., Any]:
    """`function` takes a device, the `held` tensors and the inputs. The last two give what was profiled."""
    places = {path: _place(model, path) for path in attributes}
    sources = [places.get(path, (constants, path)) for path in held]

    def forward(*inputs: Any) -> Any:
        given = _inputs(inputs)
        if given.keys() != arguments.keys():
            _refuse("its inputs", list(given), list(arguments))
        for name, wanted in arguments.items():
            if _form(given[name]) != wanted:
                _refuse(name, _form(given[name]), wanted)
        for path, (holder, key) in places.items():
            if _form(holder.get(key)) != attributes[path]:
                _refuse(f"model.{path}", _form(holder.get(key)), attributes[path])
        values = [*(holder[key] for holder, key in sources), *(given[name] for name in arguments)]
        device = next(each.device for each in values if isinstance(each, torch.Tensor))
        if torch.is_autocast_enabled(device.type):
            _refuse("autocast", True, False)
        return _NoGradient.apply(function, device, *values)

    return forward
