"""A stand-in for a card under Triton and Inductor: each launch is compiled for it, and then interpreted."""

import importlib.util
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch._inductor.async_compile
import triton
from torch._inductor.runtime import hints, triton_heuristics
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime import interpreter

FOLDER = tempfile.TemporaryDirectory()
RUN = triton.JITFunction.run


def interpreted(kernel, grid, arguments):
    # The interpreter takes over only the modules that it sees.
    kernel.fn.__globals__.setdefault("core", triton.language.core)
    # It takes no `bool` but a constexpr.
    given = zip(kernel.params, arguments, strict=False)
    interpreter.InterpretedFunction(kernel.fn)[tuple(grid)](
        *(
            int(each) if type(each) is bool and not parameter.is_constexpr else each
            for parameter, each in given
        )
    )


def called_from_a_kernel(kernel, *arguments, **named):
    """The interpreter's own way would leave `tl` changed for the compiler."""
    scope = interpreter._patch_lang(kernel.fn)
    try:
        return interpreter.InterpretedFunction(kernel.fn).rewrite()(*arguments, **named)
    finally:
        scope.restore()


class InductorsKernel:
    """Compiles a kernel with the types and the options that Inductor chose."""

    def __init__(self, card, kernel, configs, triton_meta, **_):
        self.card, self.kernel, self.constants = card, kernel, triton_meta["constants"]
        self.meta, (self.options,) = triton_meta, configs or [{}]

    def run(self, *arguments, stream):
        source = ASTSource(self.kernel, self.meta["signature"], self.constants, self.meta["configs"][0])
        triton.compile(source, self.card.target, self.options)
        passed = [each.name for each in self.kernel.params if not each.is_constexpr]
        given = self.constants | dict(zip(passed, arguments[:-3], strict=True))
        interpreted(self.kernel, arguments[-3:], [given[name] for name in self.kernel.arg_names])


class Card:
    """`eager` lists what Triton compiled for each launch of its own."""

    def __init__(self, patch, capability):
        self.target, self.eager = GPUTarget("cuda", capability, 32), []
        driver = SimpleNamespace(
            get_current_target=lambda: self.target,
            get_current_device=lambda: capability,
            get_current_stream=lambda device: 0,
        )

        def run(kernel, *arguments, grid, warmup, **options):
            self.eager.append(RUN(kernel, *arguments, grid=grid, warmup=True, **options))
            interpreted(kernel, grid, arguments)

        def load(_, name, source, device_str=None):
            file = Path(tempfile.mkdtemp(dir=FOLDER.name), "kernel.py")
            file.write_text(source)
            spec = importlib.util.spec_from_file_location("inductors", file)
            spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
            return getattr(module, name)

        def decorator(**chosen):
            return lambda kernel: InductorsKernel(self, kernel, **chosen)

        # Else Inductor spends seconds on finding what this CPU can do.
        torch._inductor.config.cpp.vec_isa_ok = False
        patch.setattr(triton.runtime.driver, "_active", driver)
        patch.setattr(triton.JITFunction, "run", run)
        patch.setattr(triton.JITFunction, "__call__", called_from_a_kernel)
        patch.setattr(torch._inductor.async_compile.AsyncCompile, "triton", load)
        patch.setattr(triton_heuristics, "user_autotune", decorator)
        patch.setattr(
            hints.DeviceProperties, "create", lambda _: hints.DeviceProperties("cpu", 0, 1, capability)
        )
