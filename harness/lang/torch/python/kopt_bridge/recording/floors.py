"""The least time that a device could take for a part, from the rates that it shows here."""

import functools
from collections.abc import Callable

import torch

from .. import timing
from .sample import Use

# The bytes of a copy and the side of a product, for a card and for a CPU.
SIZES = {"cuda": (1 << 29, 8192), "cpu": (1 << 26, 384)}
# Not even an empty kernel takes less.
LAUNCH_MS = 0.001


def least_ms(call: Callable[[], object], device: torch.device) -> float:
    if device.type == "cpu":
        return 1e3 * min(timing.seconds_on_end(call, 1, on_gpu=False) for _ in range(3))
    with torch.cuda.device(device):
        return min(timing.device_ms(call, warmup=2, launches=timing.LEAST_CALLS))


@functools.cache
def bytes_a_ms(device: torch.device) -> float:
    source, target = torch.ones(2, SIZES[device.type][0] // 4, device=device)
    copying, reading = least_ms(lambda: target.copy_(source), device), least_ms(source.sum, device)
    return float(source.nbytes / min(copying / 2, reading))


@functools.cache
def flops_a_ms(device: torch.device, dtype: torch.dtype, is_convolution: bool) -> float:
    """A float32 convolution may use TF32 where a product may not. It then has half the rate of float16."""
    if dtype == torch.float32 and is_convolution and device.type == "cuda":
        return flops_a_ms(device, torch.float16, False) / 2
    if dtype not in (torch.float64, torch.float32, torch.float16, torch.bfloat16):
        return flops_a_ms(device, torch.bfloat16, False) * 2
    side = SIZES[device.type][1]
    left, right = torch.randn(2, side, side, device=device, dtype=dtype)
    return 2 * side**3 / least_ms(lambda: left @ right.T, device)


def floor_ms(use: Use, device: torch.device) -> float:
    """A part whose tensors stay in a cache can beat the memory's rate, and is then at its floor."""
    if not use.example:
        return use.ms
    arithmetic = use.flops and use.flops / flops_a_ms(device, use.dtype, use.part.kind == "convolution")
    return min(use.ms, max(use.bytes / bytes_a_ms(device), arithmetic, LAUNCH_MS))
