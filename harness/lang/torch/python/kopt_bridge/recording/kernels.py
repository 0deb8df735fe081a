"""Times each kernel of a compiled graph where it stands, with its inputs as warm as the graph leaves them."""

import bisect
import contextlib
import itertools
import json
import statistics
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

ROUNDS = 5
MARK = "kopt mark "
# Marks that are no kernel's number. What runs between the end of a round and the next start is left out.
START, END = -1, -2
ON_CARD = ("kernel", "gpu_memcpy", "gpu_memset")
LAUNCHES = ("cuda_runtime", "cuda_driver")

Event = dict[str, Any]


class Trace:
    """What the card does from now until `stop`."""

    def __init__(self, with_marks: bool) -> None:
        kinds = torch.profiler.ProfilerActivity
        self.profiler = torch.profiler.profile(activities=[kinds.CUDA, *[kinds.CPU] * with_marks])
        torch.cuda.synchronize()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.profiler.start()

    def stop(self) -> list[Event]:
        torch.cuda.synchronize()
        self.profiler.stop()
        with tempfile.TemporaryDirectory() as folder:
            self.profiler.export_chrome_trace(str(file := Path(folder, "trace.json")))
            return list(json.loads(file.read_bytes().decode(errors="replace"), strict=False)["traceEvents"])


def busy_ms(events: list[Event]) -> float:
    """The time in which at least one kernel or copy ran."""
    total, end = 0.0, float("-inf")
    for start, length in sorted((each["ts"], each["dur"]) for each in events if each.get("cat") in ON_CARD):
        total, end = total + max(0, start + length - max(start, end)), max(end, start + length)
    return total / 1e3


def spans_in(events: list[Event]) -> list[tuple[int, float]]:
    """Each mark of a trace, with the card's time for what was launched between it and the next."""
    marks = sorted(
        (each["ts"], int(each["name"].removeprefix(MARK)))
        for each in events
        if each.get("cat") == "user_annotation" and each["name"].startswith(MARK)
    )
    launched = {each["args"].get("correlation"): each["ts"] for each in events if each.get("cat") in LAUNCHES}
    starts, millis = [start for start, _ in marks], [0.0] * len(marks)
    for each in events:
        if each.get("cat") in ON_CARD and (start := launched.get(each["args"]["correlation"])) is not None:
            if place := bisect.bisect_right(starts, start):
                millis[place - 1] += each["dur"] / 1e3
    return [(number, ms) for (_, number), ms in zip(marks, millis, strict=True)]


@contextlib.contextmanager
def marking(on_gpu: bool) -> Iterator[list[tuple[int, float]]]:
    """Once it is left, the list has each mark that was passed, with its time."""
    spans: list[tuple[int, float]] = []
    stamps: list[tuple[int, float]] = []

    def annotate(number: int) -> None:
        with torch.profiler.record_function(f"{MARK}{number}"):
            pass

    trace = Trace(with_marks=True) if on_gpu else None
    torch._kopt_mark = annotate if trace else lambda number: stamps.append((number, time.perf_counter()))
    try:
        yield spans
    finally:
        torch._kopt_mark = None
        spans += spans_in(trace.stop()) if trace else []
        spans += [(number, (end - start) * 1e3) for (number, start), (_, end) in itertools.pairwise(stamps)]


def kernel_ms(
    run: Callable[[list[Any]], object], inputs: Callable[[], list[Any]], on_gpu: bool
) -> dict[int, float]:
    """By each kernel's number. `START` has what ran before the first mark."""
    # Triton tunes its kernels in their first call.
    run(inputs())
    with marking(on_gpu) as spans:
        for _ in range(ROUNDS):
            given = inputs()
            torch._kopt_mark(START)
            outputs = run(given)
            torch._kopt_mark(END)
            del outputs
    rounds: list[dict[int, float]] = []
    for number, ms in spans:
        if number == START:
            rounds.append(defaultdict(float))
        if number != END:
            rounds[-1][number] += ms
    return {number: statistics.median(each[number] for each in rounds) for number in set().union(*rounds)}
