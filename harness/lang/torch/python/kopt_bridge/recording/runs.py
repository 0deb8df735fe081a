"""Runs a model's file or a whole program under the recorder."""

import math
import os
import statistics
from collections.abc import Callable
from typing import Any

import torch

from .. import Refusal, launch, timing
from ..jobs import model_file, program, variant
from .compiler import Graph
from .recorder import Recorder
from .report import report
from .timeline import TRACED_CALLS

# By then sizes that differ between the examples have become symbols, and CUDA graphs have been recorded.
WARM_UP = 3
TIMINGS, TIMING_SECONDS, MOST_REPEATS = 5, 0.05, 50
NOTHING_COMPILED = (
    "torch.compile found nothing to compile\n"
    "help: check that the model computes something, and run it with TORCH_LOGS=graph_breaks to see why"
)


def wall_ms(run: Callable[[], None], timings: int) -> float:
    """The time of one of several runs on end."""

    def seconds(repeats: int) -> float:
        return timing.seconds_on_end(run, repeats, torch.cuda.is_initialized())

    repeats = min(math.ceil(TIMING_SECONDS / seconds(1)), MOST_REPEATS)
    return statistics.median(seconds(repeats) for _ in range(timings)) * 1e3


def of_file(job: dict[str, Any], device: str, precision: str) -> dict[str, Any]:
    """The job is one call with each example."""
    file = model_file.load(job, device, precision)

    def run(before: Callable[[], None] = lambda: None) -> None:
        for step in file.steps:
            before()
            step()

    with variant("eager"):
        eager_ms = wall_ms(run, 3)
    torch.compiler.reset()
    with Recorder() as recorder, variant("profiled"):
        # Once a process has used PyTorch's profiler, its launches may stay slower, so the clock comes first.
        recorder.is_paused = True
        for _ in range(WARM_UP):
            run()
        job_ms, recorder.is_paused = wall_ms(run, TIMINGS), False
        run(recorder.settled.clear)
        for _ in range(max(TRACED_CALLS) if device == "cuda" else 0):
            if recorder.timeline.is_traced():
                break
            run()
        recorder.restart()
        run()
    found = report(recorder)
    if not found["graphs"]:
        raise Refusal(NOTHING_COMPILED)
    return found | {"job_ms": job_ms, "eager_ms": eager_ms, "warnings": file.warnings + found["warnings"]}


def of_program(job: dict[str, Any]) -> dict[str, Any]:
    """The job is all that it does from its first graph on, without compiling and warming up."""
    answers = program.run(job, record, seconds=job["seconds"])
    found: dict[str, Any] = max(answers, key=lambda each: sum(graph["ms"] for graph in each["graphs"]))
    if len(answers) > 1:
        found["warnings"].append(
            f"{len(answers)} processes ran models, and this is the busiest one's profile"
        )
    return found


def record(answer: program.Answer, seconds: float) -> None:
    """Starts in the program's process."""
    stopped: list[str] = []
    seen: set[int] = set()

    def finish() -> dict[str, Any]:
        recorder.close()
        found = report(recorder)
        return found | {"warnings": found["warnings"] + stopped}

    def before_call(graph: Graph) -> None:
        if os.getpid() not in seen:
            seen.add(os.getpid())
            answer.give_at_exit(finish)
        if recorder.seconds > seconds and graph.stage != "backward":
            stopped.append(f"the program was stopped after {seconds:g} s\nhelp: --seconds lets it run longer")
            answer.give(finish)
            program.end(answer)

    recorder = Recorder(before_call).__enter__()
    launch.compile_models()
