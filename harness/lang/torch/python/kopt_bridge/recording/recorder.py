"""Sees each call of a compiled graph, counts it, and samples the graph at new sizes."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from . import compiler, sample
from .compiler import Graph
from .sample import Sample
from .timeline import Timeline, is_profiling

# A graph is sampled again where a size differs by this factor from those of all its samples.
APART = 1.25
MOST_SAMPLES = 12


def distance(sizes: tuple[int, ...], others: tuple[int, ...]) -> float:
    ratios = ((abs(a) + 0.5) / (abs(b) + 0.5) for a, b in zip(sizes, others, strict=True))
    return max((abs(math.log(each)) for each in ratios), default=0.0)


class Recorder(contextlib.ExitStack):
    def __init__(self, before_call: Callable[[Graph], None] = lambda _: None) -> None:
        super().__init__()
        self.samples: dict[Graph, list[Sample]] = defaultdict(list)
        # Any other is sampled at its next sizes, however near those of a sample they are.
        self.settled: set[Graph] = set()
        self.timeline, self.before_call, self.is_paused = Timeline(), before_call, False
        # When the last graph was called, and how long the job has run apart from compiling and sampling.
        self.since, self.seconds = math.inf, 0.0

    def __enter__(self) -> "Recorder":
        with contextlib.ExitStack() as undo:
            compiler.Hooks(self.timeline.interrupt, self.call).install(undo)
            self.push(undo.pop_all())
        # A profiler works in the thread that started it.
        self.enter_context(torch.autograd.set_multithreading_enabled(False))
        self.callback(compiler.wrap(torch.autograd.profiler.profile, "_prepare_trace", self.make_way))
        self.callback(self.timeline.interrupt)
        return self

    def make_way(self, prepare: Any, *args: Any, **kwargs: Any) -> Any:
        """For a profiler of the program's own."""
        self.timeline.interrupt()
        return prepare(*args, **kwargs)

    def call(self, graph: Graph, inputs: list[Any], call: Callable[[], Any]) -> Any:
        if self.is_paused or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
            return call()
        self.before_call(graph)
        sizes, known = tuple(each for each in inputs if type(each) is int), self.samples[graph]
        nearest = min(known, key=lambda each: distance(sizes, each.sizes), default=None)
        apart = math.log(APART) if graph in self.settled else 0.0
        is_new = nearest is None or (distance(sizes, nearest.sizes) > apart and len(known) < MOST_SAMPLES)
        if is_new and (self.timeline.trace or not is_profiling()):
            self.timeline.interrupt()
        # A profiler that is still on leaves no room for another.
        if is_new and not is_profiling():
            known.append(nearest := sample.take(graph, sizes, inputs))
        else:
            self.seconds += max(time.monotonic() - self.since, 0)
        self.since = math.inf if is_new else time.monotonic()
        if nearest:
            self.settled.add(graph)
            nearest.count(sizes)
            self.timeline.enter(nearest)
        return call()

    def all_samples(self) -> list[Sample]:
        return [each for samples in self.samples.values() for each in samples if each.calls]

    def restart(self) -> None:
        """Forgets the calls so far."""
        self.timeline.restart()
        for each in self.all_samples():
            each.calls = 0
