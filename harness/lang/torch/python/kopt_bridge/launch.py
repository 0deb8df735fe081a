"""Runs an unchanged program with its models under torch.compile.

Patch packages hold a copy of this file, so it needs only PyTorch and the standard library. It loads
as each Python under the program starts, and so leaves importing PyTorch to that program.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

# Takes a module and the arguments of its call.
Handler = Callable[..., Any]

# A call from within these is being compiled, traced, replicated or recomputed.
_TRACERS = "_export _functorch export fx jit onnx utils.checkpoint nn.parallel.parallel_apply"
TRACERS = tuple(f"torch.{name}" for name in _TRACERS.split())
COMPILER = "torch._dynamo"
BY_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"

SITE = """import importlib.machinery, importlib.util, os, sys
_own = importlib.util.spec_from_file_location("_launch", {file!r})
_launch = importlib.util.module_from_spec(_own)
_own.loader.exec_module(_launch)
_launch.after_torch({startup!r})
sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
_next = importlib.machinery.PathFinder.find_spec("sitecustomize")
if _next:
    sys.modules["sitecustomize"] = importlib.util.module_from_spec(_next)
    _next.loader.exec_module(sys.modules["sitecustomize"])
"""


def call_as_it_is(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    """No call within this one is outermost."""
    return module._call_impl(*args, **kwargs)


def call_afresh(function: Callable[[], Any]) -> Any:
    """The next call within this one is outermost, whatever led here."""
    return function()


def is_outermost(outside: tuple[str, ...]) -> bool:
    frame: types.FrameType | None = sys._getframe()
    while frame and frame.f_code is not call_afresh.__code__:
        if frame.f_code is call_as_it_is.__code__ or str(frame.f_globals.get("__name__")).startswith(outside):
            return False
        frame = frame.f_back
    return True


def drives_generation(module: Any) -> bool:
    """The loop in `generate()` is no matter for a compiler, but the model that it calls is."""
    return not hasattr(module, "generate") and any(hasattr(each, "generate") for each in module.modules())


def is_model(module: Any) -> bool:
    """Losses and transforms are not, and what they call may be."""
    return next(module.parameters(), None) is not None and not drives_generation(module)


class Interceptor:
    """Stands in for `nn.Module._compiled_call_impl`, which each call reads and `Module.compile` sets."""

    def __init__(self, handler: Handler, outside: tuple[str, ...]) -> None:
        import torch._dynamo.eval_frame
        import torch.utils.weak

        self.handler, self.outside, self.is_tracing = handler, outside, torch.compiler.is_dynamo_compiling
        self.models = torch.utils.weak.WeakIdKeyDictionary()
        for function in (Interceptor.__get__, is_outermost):
            torch._dynamo.eval_frame.skip_code(function.__code__)

    def __get__(self, module: Any, owner: object = None) -> Callable[..., Any] | None:
        if self.is_tracing() or module is None or not is_outermost(self.outside):
            return None
        if module not in self.models:
            self.models[module] = is_model(module)
        return functools.partial(self.handler, module) if self.models[module] else None


def intercept(handler: Handler | None, outside: tuple[str, ...] = (COMPILER, *TRACERS)) -> Callable[[], None]:
    """Has `handler` make each outermost call of a model, until the function that this returns is called."""
    from torch.nn import Module

    before = vars(Module)["_compiled_call_impl"]
    Module._compiled_call_impl = Interceptor(handler, outside) if handler else None
    return lambda: setattr(Module, "_compiled_call_impl", before)


def _call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    return module(*args, **kwargs)


class Compiler:
    """A handler that compiles what the program does not."""

    def __init__(self, **options: Any) -> None:
        import torch.utils.weak

        self.options = options
        self.by_class: dict[type, Handler] = {}
        self.by_module = torch.utils.weak.WeakIdKeyDictionary()

    def __call__(self, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if any(map(is_new_static_cache, (*args, *kwargs.values()))):
            return call_as_it_is(module, *args, **kwargs)
        if module not in self.by_module:
            is_taken = any(map(is_compiled, module.modules()))
            self.by_module[module] = call_as_it_is if is_taken else self.compiled(type(module))
        return self.by_module[module](module, *args, **kwargs)

    def compiled(self, kind: type) -> Handler:
        import torch

        if kind not in self.by_class:
            # Dynamo limits how often one code object is compiled, so each class gets its own.
            code = _call.__code__.replace(co_name=f"call_{kind.__name__}")
            self.by_class[kind] = torch.compile(types.FunctionType(code, globals()), **self.options)
        return self.by_class[kind]


def is_compiled(module: Any) -> bool:
    import torch

    own = vars(module).get("_compiled_call_impl") or hasattr(module.forward, "_torchdynamo_orig_callable")
    return bool(own) or isinstance(module, torch.jit.ScriptModule)


def is_new_static_cache(argument: object) -> bool:
    """Transformers allocates one in its first call. If that is compiled, later ones get no CUDA graphs."""
    return getattr(argument, "is_compileable", None) is True and not getattr(argument, "is_initialized", True)


def compile_models(**options: Any) -> None:
    """From now on, each model that the program does not compile goes through `torch.compile(**options)`."""
    import torch._dynamo

    # The program did not ask for a compiler, so it must outlive one that fails. Dynamo logs why.
    torch._dynamo.config.suppress_errors = True
    intercept(Compiler(**options))


@contextlib.contextmanager
def _cuda_unstarted() -> Iterator[None]:
    """Importing Inductor asks whether there is a GPU. If CUDA answered, the program could no longer set
    CUDA_VISIBLE_DEVICES, or fork."""
    is_own = BY_NVML not in os.environ
    os.environ.setdefault(BY_NVML, "1")
    try:
        yield
    finally:
        if is_own:
            del os.environ[BY_NVML]


def after_torch(startup: str) -> None:
    """Runs the Python in `startup` as soon as PyTorch has been imported."""

    class Finder:
        def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
            if name != "torch" or is_finding:
                return None
            is_finding.append(True)
            try:
                spec: Any = importlib.util.find_spec(name)
            finally:
                is_finding.clear()
            if spec and spec.loader:
                spec.loader.exec_module = functools.partial(load, spec.loader.exec_module)
            return spec

    def load(exec_module: Callable[[Any], None], module: Any) -> None:
        exec_module(module)
        sys.meta_path.remove(finder)
        # Inductor's own workers inherit the environment, and run no model.
        if not any("compile_worker" in word for word in sys.argv[:1]):
            with _cuda_unstarted():
                exec(startup, {})

    is_finding: list[bool] = []
    sys.meta_path.insert(0, finder := Finder())


def environment(startup: str, folder: str | Path) -> dict[str, str]:
    """For a child under which each Python runs `startup` after importing PyTorch. `folder` outlives it."""
    text = SITE.format(file=os.path.abspath(__file__), startup=startup)
    Path(folder, "sitecustomize.py").write_text(text, encoding="utf-8")
    paths = filter(None, [os.path.abspath(folder), os.environ.get("PYTHONPATH")])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}


@contextlib.contextmanager
def _passing_signals(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """The terminal sends Ctrl-C to the child as well."""
    interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
    terminate = signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, terminate)


def run(command: list[str], startup: str) -> int:
    """Returns its exit status, as a shell would give it."""
    with tempfile.TemporaryDirectory() as folder:
        child = subprocess.Popen(command, env=environment(startup, folder))
        with _passing_signals(child):
            status = child.wait()
    return status if status >= 0 else 128 - status
