"""Times a PyTorch call on the GPU."""

import time
from collections.abc import Callable

import torch
from torch import Tensor

# A slower call gets proportionally fewer repeats, as a slow kernel does.
SLOW_MS = 20.0
LEAST_CALLS = 7
# Few enough that the driver's queue holds them.
BATCH = 20
CYCLES_PER_MS = 2_000_000
# The card waits for the host to queue a batch, for at most this long a call.
MOST_WAIT_MS = 2.0

NO_GPU = "this PyTorch cannot use the GPU\nhelp: give --python an interpreter with a CUDA build"


def use_gpu(gpu: int | None) -> bool:
    """Whether there is one to use."""
    if gpu is None or not torch.cuda.is_available():
        return False
    torch.cuda.set_device(gpu)
    return True


def set_tf32(precision: str, timed: bool) -> None:
    """At full precision, what is timed has PyTorch's defaults: TF32 for cuDNN alone. Answers have none."""
    # The user's file may have set the newer switches, which outrank the older and cannot be mixed with them.
    for backend in (torch.backends, torch.backends.cudnn):
        if hasattr(backend, "fp32_precision"):
            backend.fp32_precision = "none"
    torch.backends.cuda.matmul.allow_tf32 = precision not in ("full", "tf32-conv")
    torch.backends.cudnn.allow_tf32 = precision != "full" or timed


def device_ms(call: Callable[[], object], warmup: int, launches: int) -> list[float]:
    """As kopt times a kernel: between events, from an empty L2, and with the host's time left out."""
    l2_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    sweep = torch.zeros(max(int(2.5 * l2_bytes), 64 << 20) // 4, device="cuda")
    sweep.sum()
    call()
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    host_ms = (time.perf_counter() - start) * 1e3
    torch.cuda.synchronize()
    share = min(1.0, SLOW_MS / ((time.perf_counter() - start) * 1e3))
    warmup, launches = round(warmup * share), max(round(launches * share), min(LEAST_CALLS, launches))

    wait_ms = min(host_ms + 0.05, MOST_WAIT_MS)
    while True:
        calls = queued_ms(call, sweep, warmup + launches, wait_ms)[warmup:]
        in_time = [ms for ms, was_in_time in calls if was_in_time]
        if 2 * len(in_time) >= len(calls):
            return in_time
        # A call that reads a result waits for the card, so it is never in time.
        if wait_ms == MOST_WAIT_MS:
            return [ms for ms, _ in calls]
        wait_ms = min(4 * wait_ms, MOST_WAIT_MS)


def queued_ms(
    call: Callable[[], object], sweep: Tensor, count: int, wait_ms: float
) -> list[tuple[float, bool]]:
    """Each call's time, and whether the host, which may be busy, queued all of it before the card began."""
    pairs, in_time = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)], []
    for number, (before, after) in enumerate(pairs):
        if number % BATCH == 0:
            torch.cuda.synchronize()
            torch.cuda._sleep(int(min(BATCH, count - number) * wait_ms * CYCLES_PER_MS))
        sweep.sum()
        before.record()
        call()
        after.record()
        in_time.append(not before.query())
    torch.cuda.synchronize()
    return [(before.elapsed_time(after), was) for (before, after), was in zip(pairs, in_time, strict=True)]


def seconds_on_end(call: Callable[[], object], count: int, on_gpu: bool) -> float:
    """The time of one of `count` calls on end, with the host's time in it."""
    wait = torch.cuda.synchronize if on_gpu else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(count):
        call()
    wait()
    return (time.perf_counter() - start) / count
