"""Time a PyTorch call as kopt times a kernel."""

import statistics
from collections.abc import Callable

import torch

WARMUP, LAUNCHES = 10, 100

torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.allow_tf32 = False


def median_ms(call: Callable[[], object]) -> float:
    """L2 is swept by reading before each call, and a pair of CUDA events surrounds it."""
    sweep = torch.zeros(int(2.5 * torch.cuda.get_device_properties(0).L2_cache_size) // 4, device="cuda")
    pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(WARMUP + LAUNCHES)]
    call()
    torch.cuda.synchronize()
    # The calls queue up behind this, so that the host's time to launch them stays out.
    torch.cuda._sleep(100_000_000)
    for start, end in pairs:
        sweep.sum()
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in pairs[WARMUP:]))
