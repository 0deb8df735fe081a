"""Answers kopt's requests, a line of JSON each. Tensors lie in a file that both processes have open."""

import json
import mmap
import sys

import numpy as np

from ..signature import Json
from .faults import Fault, Lacking, Stuck
from .launch import programs, run
from .memory import Memory, Tensor
from .races import Races
from .trace import Cut, Trace


def survey(source: str, launch: Json, tensors: list[Tensor]) -> dict[str, int]:
    """A middle program has no ragged edge. Zeros may lead it astray, which is no fault of the kernel's."""
    trace, (x, y, z) = Trace(tensors, launch["threads"]), ((extent - 1) // 2 for extent in launch["grid"])
    try:
        run(source, launch, trace, [(x, y, z)])
    except Lacking:
        # The full size may take a branch that no small case does.
        raise
    except (Cut, Fault):
        pass
    return trace.totals()


def answer(request: Json, arena: np.ndarray) -> Json | str:
    source, tensors = request["source"], [Tensor(**each) for each in request["tensors"]]
    try:
        if request["surveys"]:
            return {"counts": [survey(source, launch, tensors) for launch in request["launches"]]}
        for launch in request["launches"]:
            memory = Memory(tensors, arena, Races(arena.size) if request["finds_races"] else None)
            run(source, launch, memory, programs(launch["grid"], request["backwards"]))
    except Fault as fault:
        if isinstance(fault, Stuck) and request["backwards"]:
            return "stuck"
        return {"rejected": {"verdict": fault.verdict, "reason": str(fault)}}
    return "done"


def serve(exchange: int) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin.buffer:
        request = json.loads(line)
        size = request["arena_bytes"]
        arena = np.frombuffer(mmap.mmap(exchange, size) if size else bytearray(), np.uint8)
        print(json.dumps(answer(request, arena)), file=answers, flush=True)
