"""The ways to time a call, in microseconds."""

import statistics
import sys
import time

import torch

from contest.checking import Call
from contest.loading import DEVICE, ROOT

sys.path.append(str(ROOT / "harness" / "lang" / "torch" / "python"))
from kopt_bridge.timing import device_ms, set_tf32  # noqa: E402
from kopt_bridge.timing import seconds_on_end as seconds_on_end  # noqa: E402

WARMUP, LAUNCHES = 3, 17
WALL_CALLS = 200
# Few enough that the driver's queue holds their launches.
HOST_CALLS, HOST_ROUNDS = 50, 15


def use_precision(precision: str) -> None:
    """TF32 is as in kopt's own baselines. cuDNN may also search for its fastest algorithm."""
    set_tf32(precision, timed=True)
    torch.backends.cudnn.benchmark = True


def device_us(call: Call) -> float:
    """From an empty L2, with the host's time hidden."""
    return 1e3 * statistics.median(device_ms(call, WARMUP, LAUNCHES))


def on_end_us(call: Call, calls: int, wait: bool) -> float:
    call()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    if wait:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6 / calls


def wall_us(call: Call) -> float:
    return on_end_us(call, WALL_CALLS, wait=True)


def host_us(call: Call) -> float:
    return statistics.median(on_end_us(call, HOST_CALLS, wait=False) for _ in range(HOST_ROUNDS))


def bfloat16_tflops(size: int = 8192) -> float:
    a, b = (torch.randn(size, size, dtype=torch.bfloat16, device=DEVICE) for _ in range(2))
    return 2 * size**3 / device_us(lambda: a @ b) / 1e6
