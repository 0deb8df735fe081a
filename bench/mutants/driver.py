"""Compiles a kernel file for the host with g++, and runs its launch plan under host/runtime.cpp."""

import ctypes
import hashlib
import re
import subprocess
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from plan import Plan, dimensions
from syntax import Names, Unsupported, evaluate

Array = Any
HOST = Path(__file__).resolve().parent / "host"
BLOCKS = HOST.parents[2] / "harness/lang/cuda/include/kopt.cuh"
COMPILER = ["g++", "-std=c++20", "-w", "-fPIC"]
KERNEL_FLAGS = [
    *("-O1", "-mf16c", "-mfma", "-ffp-contract=off", "-fwrapv", "-fno-strict-aliasing", "-fno-exceptions"),
    *("-fsanitize=thread,bounds,alignment", "-fsanitize-undefined-trap-on-error"),
    *("--param=tsan-instrument-func-entry-exit=0", "-ftrivial-auto-var-init=pattern", "-fno-gnu-unique"),
    "--param=tsan-distinguish-volatile=1",
    *("-D__KOPT_EMULATOR__", "-D__CUDA_ARCH__=800"),
]
ENDINGS = ["", "a stray access", "a write to an input", "a deadlock", "a trap", "no end", "an invalid launch"]
# Bytes on each side of a buffer that belong to no other.
MARGIN = 4096


class Fault(Exception):
    """A launch did not finish. The message is one of ENDINGS."""


class Argument(ctypes.Structure):
    _fields_ = [("bits", ctypes.c_int64), ("real", ctypes.c_double)]


class Job(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_void_p) for name in ("entry", "arguments", "buffers")),
        *(
            (name, ctypes.c_uint64)
            for name in ("buffer_count", "shared_bytes", "seed", "garbage", "in_order")
        ),
        ("steps_left", ctypes.c_int64),
        ("sizes", ctypes.c_uint32 * 6),
    ]


def storage(element: str) -> Array:
    return np.dtype("uint16" if element == "bfloat16" else element)


def allocate(element: str, count: int, garbage: int, align: int = 16) -> Array:
    """Memory full of one byte, which is aligned to `align` and to nothing larger."""
    size = count * storage(element).itemsize
    memory = np.full(size + 2 * MARGIN + 512, garbage, np.uint8)
    start = MARGIN + (align - memory.ctypes.data) % 512
    return memory[start : start + size].view(storage(element))


def compile_with(*arguments: str | Path, source: str = "") -> None:
    done = subprocess.run([*COMPILER, *map(str, arguments)], input=source, capture_output=True, text=True)
    if done.returncode:
        errors = re.findall(r"(?:error:|undefined reference) .*", done.stderr)
        raise Unsupported(f"g++: {(errors or [done.stderr])[0]}")


def prepare(build: Path) -> None:
    """Builds what every kernel needs: the runtime and a precompiled header."""
    (build / "device.h").write_text(f'#include "{HOST / "device.h"}"\n')
    compile_with(*KERNEL_FLAGS, "-xc++-header", build / "device.h", "-o", build / "device.h.gch")
    hardening = ["-U_FORTIFY_SOURCE", "-fcf-protection=none"]  # Both forbid a jump to another stack.
    compile_with("-O2", "-shared", *hardening, HOST / "runtime.cpp", "-o", build / "runtime.so")


@cache
def runtime(build: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(build / "runtime.so"))
    library.catch_signals()
    return library


class Program:
    def __init__(self, source: str, build: Path) -> None:
        self.source, self.build, self.plan = source, build, Plan(source)
        self.libraries: dict[str, ctypes.CDLL] = {}

    def translated(self, defines: str) -> str:
        blocks = BLOCKS.read_text() if "<kopt.cuh>" in self.source else ""
        code = re.sub(r"#include <.*>", "", f"{blocks}\n{defines}\n{self.source}")
        dynamic = r"extern __shared__ (?:__align__\(\d+\) )?([\w ]+) (\w+)\[\];"
        code = re.sub(dynamic, r"\1* \2 = (\1*)host::dynamic_shared();", code)
        for number, launch in enumerate(self.plan.launches):
            passed = ", ".join(f"host::Passed{{{at}}}" for at in range(len(launch.arguments)))
            code += f'\nextern "C" void host_entry_{number}() {{ {launch.function}({passed}); }}'
        # The system allocates a library's thread-local block when that is first used.
        return code + '\n__shared__ char host_anchor; extern "C" void* host_start() { return &host_anchor; }'

    def library(self, macros: dict[str, int]) -> ctypes.CDLL:
        defines = "".join(f"#define {name} {value}\n" for name, value in macros.items())
        if defines not in self.libraries:
            code = self.translated(defines)
            path = self.build / f"{hashlib.sha256(code.encode()).hexdigest()[:16]}.so"
            if not path.exists():
                self.link(code, path)
            runtime(self.build)
            self.libraries[defines] = ctypes.CDLL(str(path))
            self.libraries[defines].host_start()
        return self.libraries[defines]

    def link(self, code: str, path: Path) -> None:
        with tempfile.TemporaryDirectory(dir=self.build) as folder:
            unit, linked = Path(folder, "kernel.o"), Path(folder, "kernel.so")
            header = self.build / "device.h"
            compile_with(*KERNEL_FLAGS, "-include", header, "-c", "-xc++", "-", "-o", unit, source=code)
            needs: list[str | Path] = [self.build / "runtime.so", "-nodefaultlibs", "-lm", "-lc", "-lgcc"]
            compile_with("-shared", "-Wl,-Bsymbolic,-z,defs", unit, *needs, "-o", linked)
            linked.rename(path)

    def run(
        self,
        scalars: Names,
        tensors: Mapping[str, Array],
        writable: set[str],
        seed: int,
        garbage: int,
        steps: int,
    ) -> int:
        """Makes one call in at most `steps` accesses and switches, and returns how many it took."""
        names, macros = self.plan.resolve(scalars)
        library = self.library(macros)
        buffers = dict(tensors)
        for name, element, count, zeroed in self.plan.scratch:
            buffers[name] = allocate(element, evaluate(count, names), 0 if zeroed else garbage)
        starts = {name: buffer.ctypes.data for name, buffer in buffers.items()}
        regions = [(starts[n], b.nbytes, n in writable or n not in tensors) for n, b in buffers.items()]
        table = np.array(regions, np.uint64)
        job = Job(buffers=table.ctypes.data, buffer_count=len(table), garbage=garbage, steps_left=steps)
        # A block that spins waits for an earlier one, so blocks then start in order, as they do on a card.
        job.in_order = "volatile" in self.source or "__nanosleep" in self.source
        known = {**names, **starts, "nullptr": 0}
        for number, launch in enumerate(self.plan.launches):
            if not evaluate(launch.condition, names):
                continue
            values = [known[text] if text in known else number_in(text, names) for text in launch.arguments]
            arguments = (Argument * len(values))(*(Argument(int(value), value) for value in values))
            job.entry = ctypes.cast(getattr(library, f"host_entry_{number}"), ctypes.c_void_p)
            job.arguments, job.seed = ctypes.addressof(arguments), seed + number
            job.shared_bytes = evaluate(launch.shared, names)
            job.sizes[:] = dimensions(launch.grid, names) + dimensions(launch.block, names)
            if ending := runtime(self.build).launch(ctypes.byref(job)):
                raise Fault(ENDINGS[ending])
        return steps - int(job.steps_left)


def number_in(text: str, names: Names) -> float:
    return float(text.rstrip("f")) if re.fullmatch(r"-?\d*\.[\de-]*f?", text) else evaluate(text, names)
