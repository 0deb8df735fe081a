"""How long a job takes once it is warm, and for how much of that the card works.

A stretch lasts from the call of one graph to that of the next, so it holds the eager code between them too.
Each kind of stretch counts with its mean time once warm, which leaves out compiling, tuning and recording.
"""

import math
import statistics
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

import torch

from .kernels import Trace, busy_ms
from .sample import Sample

KEPT = 2048
# By then CUDA graphs have been recorded. It is far enough from the next for a loop to show another stretch.
TRACED_CALLS = (5, 8)


@dataclass
class Stretch:
    count: int = 0
    spans: deque[tuple[Any, Any]] = field(default_factory=lambda: deque(maxlen=KEPT))
    busy_ms: float | None = None

    def ms(self) -> float | None:
        """The mean of the later half of its times, less the longest. A median would leave out checkpoints."""
        later = list(self.spans)[len(self.spans) // 2 :]
        times = [
            (end - start) * 1e3 if isinstance(start, float) else start.elapsed_time(end)
            for start, end in later
        ]
        return statistics.mean(sorted(times)[:-1] or times) if times else None


class Timeline:
    def __init__(self) -> None:
        self.stretches: dict[tuple[Sample, Sample | None], Stretch] = defaultdict(Stretch)
        self.seen: dict[Sample, int] = defaultdict(int)
        self.last: Sample | None = None
        # The card that the times are taken on, once a graph has run on one.
        self.card: torch.device | None = None
        self.start: Any = None
        self.trace: Trace | None = None
        # The stretches that have ended within the trace, or None if it holds something unusual.
        self.traced: list[tuple[Sample, Stretch]] | None = None

    def stamp(self) -> Any:
        if self.card is None:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self.card))
        return event

    def interrupt(self) -> None:
        """The current stretch is not a usual one."""
        self.start = self.traced = None
        self.end_trace()

    def end_trace(self) -> None:
        """A backward pass restores the profiler's state as it ends, so a trace goes on through it."""
        if not self.trace or in_backward():
            return
        trace, self.trace = self.trace, None
        events = trace.stop()
        if self.traced:
            (_, first), *later = self.traced
            work = busy_ms(events) - sum(sample.ms for sample, _ in later)
            # The longer of two may have held something that comes only now and then.
            first.busy_ms = min(work, first.busy_ms or math.inf)

    def enter(self, sample: Sample) -> None:
        if self.card is None and sample.device.type == "cuda":
            self.card, self.start = sample.device, None
        now = self.stamp()
        if self.last:
            stretch = self.stretches[self.last, sample]
            stretch.count += 1
            if self.trace:
                self.traced = None if self.traced is None else [*self.traced, (self.last, stretch)]
                self.end_trace()
                now = self.stamp()
            elif self.start is not None:
                stretch.spans.append((self.start, now))
        self.seen[sample] += 1
        self.last, self.start = sample, now if self.seen[sample] > 1 else None
        if self.card and self.seen[sample] in TRACED_CALLS and can_trace():
            self.trace, self.traced = Trace(with_marks=False), []

    def is_traced(self) -> bool:
        """Whether each graph has had all its traces."""
        return all(calls > max(TRACED_CALLS) for calls in self.seen.values())

    def restart(self) -> None:
        """Forgets how often each stretch came, but not how long it takes."""
        self.interrupt()
        self.last = None
        for stretch in self.stretches.values():
            stretch.count = 0

    def totals(self) -> tuple[float | None, float | None]:
        """The job's time if any stretch was timed, and the card's work if any was traced."""
        self.interrupt()
        if self.card:
            torch.cuda.synchronize(self.card)
        if self.last:
            self.stretches[self.last, None].count = 1
        wall = busy = 0.0
        for (sample, _), stretch in self.stretches.items():
            # The same graph with another one after it is the best guess for a stretch that has no time.
            alike = [stretch, *(each for (first, _), each in self.stretches.items() if first is sample)]
            work = next((each.busy_ms for each in alike if each.busy_ms), sample.ms)
            usual = next(filter(None, (each.ms() for each in alike)), work)
            wall, busy = wall + stretch.count * usual, busy + stretch.count * work
        stretches = self.stretches.values()
        return (
            wall if any(each.spans for each in stretches) else None,
            busy if any(each.busy_ms for each in stretches) else None,
        )


def in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def is_profiling() -> bool:
    """The program may have a profiler of its own."""
    return bool(torch.autograd.profiler._is_profiler_enabled)


def can_trace() -> bool:
    return threading.current_thread() is threading.main_thread() and not (in_backward() or is_profiling())
