"""Compiles a file's entries to one cubin.

It runs the stages of `triton.compile` itself. That would first hash all of Triton for its cache, which takes
longer than most compiles, and would make a cubin of each function.
"""

import base64
import contextlib
import io
import re
from typing import Any

import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler import ASTSource, CompilationError
from triton.runtime.errors import PTXASError

from . import convention, ptx
from .delays import with_delays
from .errors import Refused, at_line
from .loading import load
from .screen import normalized
from .signature import Json, signature_of


def build(request: Json) -> Json:
    """The `Built` of `compiler.rs`, less its warnings. Raises `Refused`."""
    names = load(request["source"])
    backend = CUDABackend(GPUTarget("cuda", request["capability"], 32))
    try:
        lowered = [to_ptx(backend, names, entry, request) for entry in request["entries"]]
    except CompilationError as error:
        raise explained(error, normalized(request["source"]), names) from None
    modules = [module for module, _ in lowered]
    text = ptx.joined(modules) if lowered else ""
    if any(entry["delayed"] for entry in request["entries"]):
        text = with_delays(text)
    cubin, report = assemble(backend, text) if lowered else (b"", "")
    return {
        "cubin": base64.b64encode(cubin).decode(),
        "kernels": [kernel for _, kernel in lowered],
        "ptx": text,
        "report": report,
        "tables": ptx.tables(modules),
    }


def to_ptx(backend: Any, names: Json, entry: Json, request: Json) -> tuple[str, Json]:
    function = names.get(entry["function"])
    if not isinstance(function, triton.JITFunction):
        raise Refused(f"the file has no @triton.jit function `{entry['function']}`")
    function._repr = lambda _: entry["name"]
    chosen = {f"num_{name}": entry[name] for name in ("warps", "stages", "ctas")}
    chosen |= {
        "maxnreg": request["max_registers"],
        "launch_cooperative_grid": entry["cooperative"],
        "debug": function.debug,
    }
    options = backend.parse_options({name: value for name, value in chosen.items() if value is not None})
    signature = signature_of(function, entry)
    source = ASTSource(function, signature.types, signature.constants, signature.hints)

    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    helpers = backend.get_codegen_implementation(options)
    module = source.make_ir(backend.target, options, helpers, backend.get_module_map(), context)
    stages: Json = {}
    backend.add_stages(stages, options, source.language)
    metadata = {"target": backend.target, **options.__dict__}
    for stage in ("ttir", "ttgir", "llir", "ptx"):
        module = stages[stage](module, metadata)
        # Such a kernel would take the longest over the rest.
        if (shared := metadata.get("shared", 0)) > (most := request["max_shared_bytes"]):
            reason = f"needs {shared} bytes of shared memory, and a block can have {most}"
            raise Refused(f"`{entry['function']}` {reason}\nhelp: use smaller blocks, or a lower NUM_STAGES")
    return module, convention.describe(entry, signature, metadata)


def assemble(backend: Any, text: str) -> tuple[bytes, str]:
    """By Triton's own call of ptxas, whose options differ between releases."""
    triton.knobs.nvidia.dump_ptxas_log = True
    try:
        with contextlib.redirect_stdout(io.StringIO()) as report:
            cubin = backend.make_cubin(text, {}, backend.parse_options({}), backend.target.arch)
    except PTXASError as error:
        lines = [line for line in str(error).split("\n") if re.match("ptxas.*(error|fatal)", line)]
        raise Refused("\n".join(re.sub(r"\S+\.ptx, line \d+; ", "", line) for line in lines[:10])) from None
    return cubin, report.getvalue()


def explained(error: BaseException | None, source: str, names: Json) -> Refused:
    """Triton nests an error for each call, and counts lines from each `def`."""
    starts = {each.src: each for each in names.values() if isinstance(each, triton.JITFunction)}
    line, reason = 1, ""
    while error:
        function = starts.get(getattr(error, "src", None))
        node = getattr(error, "node", None)
        if function and function.__module__ == names["__name__"] and node and hasattr(node, "lineno"):
            decorator_lines = len(function.raw_src) - len(function.src.splitlines())
            line = function.starting_line_number + decorator_lines + node.lineno - 1
        words = getattr(error, "error_message", str(error))
        reason = re.sub(r"^\w+\((['\"])(.*)\1\)$", r"\2", str(words)) if words else reason
        error = error.__cause__
    return at_line(source, line, reason or "an assertion failed")
