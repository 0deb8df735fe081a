"""Runs the programs of one launch."""

import functools
import itertools
import traceback
from collections.abc import Iterable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction, TensorHandle, _get_np_dtype, interpreter_semantic

from ..errors import FILE
from ..loading import load
from ..signature import TYPES, Json, constant
from . import language, syntax
from .faults import Fault, Unsupported
from .memory import Memory
from .trace import Cut

BUILDER = language.install()

Program = tuple[int, int, int]


@functools.lru_cache(maxsize=16)
def names_of(source: str) -> dict[str, Any]:
    names = load(source)
    # A constexpr to the left of a tensor would wrap their product in itself.
    names.update(syntax.BUILT_INS | {name: syntax.unwrap(value) for name, value in names.items()})
    # Now, while the text that Triton reads is this file's.
    for function in [each for each in names.values() if isinstance(each, InterpretedFunction)]:
        function.rewrite()
    return names


def passed(parameter: Json, value: Json, memory: Memory) -> tl.tensor:
    if "scalar" in parameter:
        dtype = tl.str_to_ty(TYPES[parameter["scalar"]], None)
        data = np.frombuffer(bytes(value["bytes"]), _get_np_dtype(dtype))
    else:
        dtype = tl.str_to_ty("*" + TYPES[parameter["pointer"]["element"]], None)
        data = np.array([memory.address(value["tensor"])], np.uint64)
    return tl.tensor(TensorHandle(data, dtype), dtype)


def argument(at: int, launch: Json, memory: Memory) -> Any:
    """The function's, from the parameters of the compiled kernel that stand for it."""
    given, everything = (
        launch["entry"]["arguments"][at],
        zip(launch["slots"], launch["parameters"], launch["values"], strict=True),
    )
    own = [(slot, parameter, value) for slot, parameter, value in everything if slot.get("argument") == at]
    if not own:
        return constant(given["value"])
    if given["kind"] != "descriptor":
        return passed(own[0][1], own[0][2], memory)

    def each_axis(kind: str) -> list[tl.tensor]:
        return list(
            {
                slot["axis"]: passed(parameter, value, memory)
                for slot, parameter, value in own
                if slot["kind"] == kind
            }.values()
        )

    base = passed({"pointer": {"element": given["dtype"]}}, own[0][2], memory)
    strides, block = [*each_axis("stride")[:-1], 1], [tl.constexpr(extent) for extent in given["block"]]
    return interpreter_semantic.make_tensor_descriptor(base, each_axis("extent"), strides, block)


def programs(grid: list[int], backwards: bool) -> Iterable[Program]:
    axes = (range(extent)[:: -1 if backwards else 1] for extent in reversed(grid))
    return ((x, y, z) for z, y, x in itertools.product(*axes))


def run(source: str, launch: Json, memory: Memory, chosen: Iterable[Program]) -> None:
    grid, entry, name = launch["grid"], launch["entry"], ""
    BUILDER.memory = memory
    BUILDER.set_grid_dim(*grid)
    try:
        function = names_of(source)[entry["function"]]
        arguments = [argument(at, launch, memory) for at in range(len(entry["arguments"]))]
        for program in chosen:
            name = str(program[0] if grid[1:] == [1, 1] else program)
            BUILDER.set_grid_idx(*program)
            memory.begin(name)
            function(*arguments)
    except Cut:
        raise
    except Exception as error:
        # The compiler took the file, so any other error is the interpreter's.
        fault = error if isinstance(error, Fault) else Unsupported(f"this ({type(error).__name__}: {error})")
        lines = [
            line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == FILE
        ]
        place = [entry["function"], *([f"program {name}", f"line {lines[-1]}"] if lines else [])]
        fault.args = (f"{', '.join(place)}: {fault}",)
        raise fault from None
