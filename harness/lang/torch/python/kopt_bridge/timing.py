"""Times a PyTorch call on the GPU."""

import time
from collections.abc import Callable

import torch

# A slower call gets proportionally fewer repeats, as a slow kernel does.
SLOW_MS = 20.0
LEAST_CALLS = 7
# Few enough that the driver's queue holds them.
BATCH = 20
CYCLES_PER_MS = 2_000_000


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

    pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(warmup + launches)]
    for number, (before, after) in enumerate(pairs):
        if number % BATCH == 0:
            torch.cuda.synchronize()
            queued = min(BATCH, len(pairs) - number)
            torch.cuda._sleep(int(queued * min(host_ms + 0.05, 2.0) * CYCLES_PER_MS))
        sweep.sum()
        before.record()
        call()
        after.record()
    torch.cuda.synchronize()
    return [before.elapsed_time(after) for before, after in pairs[warmup:]]


def seconds_on_end(call: Callable[[], object], count: int, on_gpu: bool) -> float:
    """The time of one of `count` calls on end, with the host's time in it."""
    wait = torch.cuda.synchronize if on_gpu else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(count):
        call()
    wait()
    return (time.perf_counter() - start) / count
