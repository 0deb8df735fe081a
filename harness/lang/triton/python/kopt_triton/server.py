"""Answers each line of JSON with a compile. Triton is imported once, and each compile has its own fork."""

import json
import os
import re
import signal
import sys
import tempfile
from typing import IO, NoReturn

import triton
import triton.compiler.code_generator
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend

from .compiling import build
from .errors import FILE, Refused
from .signature import Json

LOG_CHARACTERS = 3000


def no_launch(*_: object) -> NoReturn:
    raise TypeError("a jit function cannot launch a kernel")


def tidied(log: IO[bytes], is_failure: bool) -> str:
    """A failed pass prints its whole module, of which only the diagnostics are of use."""
    log.seek(0)
    lines = log.read(1 << 24).decode(errors="replace").splitlines()
    if is_failure:
        lines = [line for line in lines if re.search(r"\berror:|LLVM ERROR|Assertion", line)]
    text = "\n".join(dict.fromkeys(line[:400] for line in lines))
    text = re.sub(rf"{re.escape(FILE)}:(\d+)(:\d+)?", rf"{FILE}, line \1", text)
    return text.replace(os.path.dirname(triton.__file__), "triton")[:LOG_CHARACTERS]


def outcome(request: Json, log: IO[bytes]) -> Json:
    try:
        built = build(request)
        sys.stdout.flush()
        return {"built": {**built, "warnings": tidied(log, False)}}
    except Refused as refusal:
        return {"refused": str(refusal)}
    except Exception as error:
        return {"refused": f"{tidied(log, True)}\nTriton failed: {type(error).__name__}: {error}".strip()}


def answer(request: Json) -> str:
    with tempfile.TemporaryFile() as log, tempfile.TemporaryFile("w+") as result:
        if (child := os.fork()) == 0:
            try:
                for stream in (1, 2):
                    os.dup2(log.fileno(), stream)
                json.dump(outcome(request, log), result)
                result.flush()
                os._exit(0)
            finally:
                os._exit(1)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        result.seek(0)
        if code == 0:
            return result.read()
        how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return json.dumps({"refused": f"the compiler died ({how}). {tidied(log, True)}".strip()})


def main() -> None:
    # The screen sees `kernel[grid]` only where it is written with the function's own name.
    triton.KernelInterface.__getitem__ = no_launch
    # A release's notices about its defaults come once, and are no warnings about a kernel.
    CUDABackend(GPUTarget("cuda", 80, 32)).parse_options({})
    for line in sys.stdin:
        print(answer(json.loads(line)), flush=True)


if __name__ == "__main__":
    main()
