"""The ways to run a job, and which of two is the faster."""

import contextlib
import functools
import itertools
import math
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..jobs import Step, variant
from ..jobs.step import tensors_in
from .state import Snapshot

# A CUDA graph is warmed up in its first call, recorded in its second, and replayed from its third.
WARM_UP = 3
# With nine rounds, one may go the other way and the lead is still clear.
LEAST_ROUNDS, MOST_ROUNDS, SECONDS = 9, 41, 6.0
SAMPLE_MS = 20.0

_numbers = itertools.count()
_replays = [True]


def make_replays_optional() -> None:
    """A replayed CUDA graph calls no operator, so its kernels cannot be told apart or swapped."""
    from torch._inductor import compile_fx

    def aligned(value: object) -> object:
        return value.clone() if isinstance(value, Tensor) and value.data_ptr() % 16 else value

    def optional(model: Callable[..., Any], *args: Any, **kwargs: Any) -> Callable[..., Any]:
        graphed = original(model, *args, **kwargs)

        def run(inputs: list[object]) -> Any:
            if _replays[0]:
                return graphed(inputs)
            inputs[:] = map(aligned, inputs)
            return model(inputs)

        return run

    original, compile_fx.cudagraphify = compile_fx.cudagraphify, optional


def wait() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def with_peak(run: Callable[[], Any]) -> tuple[Any, int]:
    """Its result, and the most bytes that were allocated on the card meanwhile."""
    torch.cuda.reset_peak_memory_stats()
    return run(), torch.cuda.max_memory_allocated()


def tokens(step: Step, output: object) -> int:
    """How many it has generated. A rounding can change a token, and so where the text ends."""
    given, made = tensors_in((step.args, step.kwargs)), tensors_in(output)
    if not (step.generates and made and made[0].dim() == 2 and not made[0].is_floating_point()):
        return 1
    prompt = given[0].shape[-1] if given and given[0].dim() == 2 else 0
    return int(made[0].shape[1] - prompt if made[0].shape[1] > prompt else made[0].shape[1])


@dataclass
class Usage:
    """One run of a job, as PyTorch's profiler saw it. Times are the card's, or with no card the CPU's."""

    busy_ms: float | None = None
    operators: Counter[str] = field(default_factory=Counter)
    kernels: Counter[str] = field(default_factory=Counter)
    peak_bytes: int | None = None

    def attention_ms(self) -> float:
        return sum(ms for name, ms in self.operators.items() if name.startswith("aten::_scaled_dot_product_"))


@dataclass
class Side:
    steps: list[Step]
    mode: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    name: str = field(default_factory=lambda: f"side {next(_numbers)}")
    # The tokens that each step is timed for.
    lengths: dict[int, int] = field(default_factory=dict)

    def entered(self) -> contextlib.AbstractContextManager[None]:
        return variant(self.name, self.config, mode=self.mode)

    @contextlib.contextmanager
    def unreplayed(self) -> Iterator[None]:
        _replays[0] = False
        try:
            with self.entered():
                yield
        finally:
            _replays[0] = True

    def ms(self, repeats: int = 1) -> float:
        """The job's time, the host's included."""
        total = 0.0
        with self.entered():
            for at, step in enumerate(self.steps):
                # So that a model which fills a cache never runs out of room.
                snapshot = Snapshot(step.model)
                torch.manual_seed(0)
                wait()
                start, made = time.perf_counter(), 0
                for _ in range(repeats):
                    made += tokens(step, step()[0])
                wait()
                length = self.lengths.setdefault(at, made // repeats)
                total += (time.perf_counter() - start) * 1e3 * step.calls * length / made
                snapshot.restore_values()
        return total

    @functools.cached_property
    def repeats(self) -> int:
        """Compiles it, and finds how many calls on end make a sample."""
        last = [self.ms() for _ in range(1 if self.name == "eager" else WARM_UP + 1)][-1]
        return min(math.ceil(SAMPLE_MS * max(step.calls for step in self.steps) / last), 100)

    @functools.cached_property
    def usage(self) -> Usage:
        found, on_gpu = Usage(), torch.cuda.is_initialized()
        kinds = torch.profiler.ProfilerActivity
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated() if on_gpu else 0
        for step in self.steps:
            with (
                self.unreplayed(),
                torch.profiler.profile(activities=[kinds.CPU, *[kinds.CUDA] * on_gpu]) as trace,
            ):
                step()
                wait()
            for event in trace.key_averages():
                if event.device_type == torch.autograd.DeviceType.CPU:
                    took = event.device_time_total if on_gpu else event.cpu_time_total
                    found.operators[event.key] += took * step.calls / 1e3
                elif not event.is_user_annotation:
                    found.kernels[event.key] += event.self_device_time_total * step.calls / 1e3
        found.busy_ms = found.kernels.total() or None
        found.peak_bytes = torch.cuda.max_memory_allocated() - held if on_gpu else None
        return found


@dataclass
class Race:
    before_ms: float
    after_ms: float
    # The median of the rounds' ratios, and its 95% interval.
    speedup: float
    interval: tuple[float, float]
    rounds: int


def outcome(pairs: list[tuple[float, float]]) -> Race:
    """The interval is the sign test's, which assumes nothing of how times are distributed."""
    ratios, count = sorted(before / after for before, after in pairs), len(pairs)
    tails = itertools.accumulate(math.comb(count, wins) / 2**count for wins in range(count))
    outside = max(sum(tail <= 0.025 for tail in tails) - 1, 0)
    before, after = (statistics.median(times) for times in zip(*pairs, strict=True))
    return Race(before, after, statistics.median(ratios), (ratios[outside], ratios[-1 - outside]), count)


def race(before: Side, after: Side) -> Race:
    """They take turns, and each goes first as often, so that a card's changing clock favours neither."""
    repeats, start = max(before.repeats, after.repeats), time.monotonic()
    pairs: list[tuple[float, float]] = []
    while len(pairs) < (MOST_ROUNDS if time.monotonic() - start < SECONDS else LEAST_ROUNDS):
        turn = -1 if len(pairs) % 2 else 1
        first, second = [each.ms(repeats) for each in (before, after)[::turn]][::turn]
        pairs.append((first, second))
    return outcome(pairs)
