"""The ways to run a whole model, each in a process of its own, and their times in turns."""

import contextlib
import importlib
import json
import multiprocessing
import runpy
import statistics
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Semaphore
from pathlib import Path
from typing import Any

import torch
from torch._functorch import config as functorch_config

from contest import clocks

GRAPHS, RECOMPUTING = "reduce-overhead", "patched, recomputing"
# Each with torch.compile's mode, if it is compiled.
WAYS = {"eager": None, "compile": "default", GRAPHS: GRAPHS, "liger": None}
PATCHED = {"patched": "default", f"patched, {GRAPHS}": GRAPHS, RECOMPUTING: "default"}
# A CUDA graph is replayed from its third call.
WARM_UP, ROUNDS, TURN_SECONDS = 4, 7, 0.2
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclass
class Job:
    file: Path
    trains: bool
    # Where `kopt batch` puts its patch.
    patched: Path


def build(job: Job, way: str) -> tuple[Callable[[], object], int | None]:
    """One run of the job, and how many tokens that generates."""
    mode = (WAYS | PATCHED)[way]
    if way == "liger":
        importlib.import_module("liger_kernel.transformers").apply_liger_kernel_to_llama()
    if way == RECOMPUTING:
        # Just under 1, PyTorch's backward pass works out elementwise results again, and no products.
        functorch_config.activation_memory_budget = 0.99
    if way in PATCHED:
        sys.path.insert(0, str(job.patched))
        package = importlib.import_module(json.loads((job.patched / "ledger.json").read_bytes())["package"])
        if not package.enable(mode=mode):
            raise RuntimeError("the patch cannot be enabled")
    sys.path.insert(0, str(job.file.parent))
    names = runpy.run_path(str(job.file))
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = names["Model"](*names.get("get_init_inputs", list)()).to(DEVICE).train(job.trains)
        inputs = names["get_inputs"]()
    call = torch.compile(model, mode=mode) if mode else model
    if tokens := names.get("NEW_TOKENS"):
        compile_config = importlib.import_module("transformers").CompileConfig(mode=mode)
        call, model.options = model, model.options | {"compile_config": compile_config} if mode else {}

    def train() -> None:
        call(*inputs).backward()
        model.zero_grad()

    return train if job.trains else torch.no_grad()(lambda: call(*inputs)), tokens


def seconds(run: Callable[[], object], repeats: int) -> float:
    return clocks.seconds_on_end(run, repeats, DEVICE == "cuda")


def on_card(run: Callable[[], object]) -> dict[str, float]:
    """A CUDA graph allocates nothing as it is replayed, so only what is reserved shows its memory."""
    torch.cuda.reset_peak_memory_stats()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        seconds(run, 1)
    return {
        "kernels_ms": sum(event.self_device_time_total for event in trace.key_averages()) / 1e3,
        "allocated_gib": torch.cuda.max_memory_allocated() / 2**30,
        "reserved_gib": torch.cuda.max_memory_reserved() / 2**30,
    }


def serve(job: Job, way: str, room: Semaphore, pipe: Connection) -> None:
    """Warms up, and then answers each request. Between them it gives back what memory it can."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            with room:
                run, tokens = build(job, way)
                seconds(run, WARM_UP if way not in ("eager", "liger") else 2)
                torch.cuda.empty_cache()
            pipe.send({"tokens": tokens})
            while pipe.recv() == "time":
                ms = seconds(run, max(round(TURN_SECONDS / seconds(run, 1)), 1)) * 1e3
                torch.cuda.empty_cache()
                pipe.send({"ms": ms})
            found = on_card(run) if DEVICE == "cuda" else {}
        said = {str(each.message) for each in caught if each.category.__name__ == "PatchWarning"}
        pipe.send(found | {"warnings": sorted(said)})
    except Exception as error:
        pipe.send({"fault": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"})


def race(job: Job, ways: list[str], at_once: int) -> dict[str, dict[str, Any]]:
    """Every second round reverses the order, so that a drifting clock favours nobody."""
    context = multiprocessing.get_context("spawn")
    room, results = context.Semaphore(at_once), {way: dict[str, Any](rounds_ms=[]) for way in ways}
    workers: dict[str, tuple[multiprocessing.process.BaseProcess, Connection]] = {}

    def ask(way: str, request: str | None) -> None:
        if "fault" not in results[way]:
            try:
                if request:
                    workers[way][1].send(request)
                answer = workers[way][1].recv()
            except (EOFError, OSError):
                answer = {"fault": "its process ended"}
            results[way]["rounds_ms"] += [answer.pop("ms")] if "ms" in answer else []
            results[way] |= answer

    with contextlib.ExitStack() as stack:
        for way in ways:
            ours, theirs = context.Pipe()
            workers[way] = context.Process(target=serve, args=(job, way, room, theirs)), ours
            workers[way][0].start()
            stack.callback(workers[way][0].kill)
            theirs.close()
        for way in ways:
            ask(way, None)
        for number in range(ROUNDS):
            for way in ways[:: -1 if number % 2 else 1]:
                ask(way, "time")
        for way in ways:
            ask(way, "finish")
            workers[way][0].join(30)
    for result in results.values():
        if "fault" not in result:
            result["ms"] = statistics.median(result["rounds_ms"])
    return results
