"""Several ways to run one job, which take turns in one process."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import torch._dynamo
import torch._inductor.config
from torch._dynamo.guards import install_guard
from torch._dynamo.source import GlobalStateSource

from .. import launch

# Each variant adds to the versions of a function that the program compiles itself.
RECOMPILE_LIMIT = 64

_compilers: dict[str, launch.Compiler] = {}
_active: list[str] = []


def call(model: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """Calls it as the current variant calls a model."""
    return _compilers[_active[-1]](model, *args, **kwargs) if current() else model(*args, **kwargs)


def current() -> str:
    """The name of the variant that compiles, if any."""
    return _active[-1] if _active else ""


def guard_by_variant(backend: Any) -> Any:
    """Dynamo takes no notice of Inductor's settings, and would give one variant another's code."""

    def guarded(*args: Any, **kwargs: Any) -> Any:
        name = current()

        def same_variant(builder: Any, guard: Any) -> None:
            builder.guard_manager.root.add_lambda_guard(
                lambda _: current() == name, [f"variant {name}"], None
            )

        install_guard(GlobalStateSource().make_guard(same_variant))
        return backend(*args, **kwargs)

    vars(guarded)["is_guarded"] = True
    return backend if hasattr(backend, "is_guarded") else guarded


@contextlib.contextmanager
def entered(name: str, handler: launch.Handler | None) -> Iterator[None]:
    _active.append(name)
    restore = launch.intercept(handler) if name else launch.intercept(handler, launch.TRACERS)
    try:
        yield
    finally:
        restore()
        _active.pop()


@contextlib.contextmanager
def eager(handler: launch.Handler | None = None) -> Iterator[None]:
    with entered("", handler), torch.compiler.set_stance("force_eager"):
        yield


@contextlib.contextmanager
def variant(name: str, config: dict[str, Any] | None = None, **options: Any) -> Iterator[None]:
    """`eager` compiles nothing. Any other name has its own compiled code, made with Inductor's `config` and
    with `torch.compile`'s `options`."""
    if name == "eager":
        with eager():
            yield
        return
    backend = torch._TorchCompileInductorWrapper
    backend.__call__ = guard_by_variant(backend.__call__)
    if name not in _compilers or _compilers[name].options != options:
        _compilers[name] = launch.Compiler(**options)
    limit = max(RECOMPILE_LIMIT, torch._dynamo.config.recompile_limit)
    with (
        entered(name, _compilers[name]),
        torch.compiler.set_stance("default"),
        torch._dynamo.config.patch(recompile_limit=limit, suppress_errors=False),
        torch._inductor.config.patch(config or {}),
    ):
        yield
