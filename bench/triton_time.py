#!/usr/bin/env python3
"""Set kopt's time for a Triton kernel against that of the same kernel when Triton launches it. Needs a GPU.

usage: triton_time.py KOPT [scale] [softmax] [matmul]

Both sides have the same sizes, fill and configuration, an empty L2, and events round each of 100 launches.
Triton's side is timed before and after kopt's, which shows how far the card drifts meanwhile.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from torch_timer import median_ms
from triton_workloads import KERNELS, LAUNCHES, WORKLOADS, machine

TUNED = {
    "scale": {},
    "softmax": {"NUM_WARPS": 8},
    "matmul": {"BM": 128, "BN": 128, "NUM_WARPS": 8, "NUM_STAGES": 3},
}


def kopt_ms(kopt: str, name: str) -> float:
    picks = ", ".join(f"{parameter} = {value}" for parameter, value in TUNED[name].items())
    with tempfile.TemporaryDirectory() as folder:
        kernel = Path(folder, "kernel.py")
        kernel.write_text((f"# kopt: pick {picks}\n" if picks else "") + (KERNELS / f"{name}.py").read_text())
        return float(WORKLOADS[name].ask_kopt(kopt, Path(folder), "eval", kernel)["geometric_mean_ms"])


def main(kopt: str, *names: str) -> None:
    print(machine())
    print("| Kernel | kopt | Triton, before and after | kopt over Triton |\n|---|---|---|---|")
    for name in names or WORKLOADS:
        launch = LAUNCHES[name](TUNED[name])
        before, ours, after = median_ms(launch), kopt_ms(kopt, name), median_ms(launch)
        times = f"{1e3 * ours:.1f} µs | {1e3 * before:.1f} and {1e3 * after:.1f} µs"
        print(f"| {name} | {times} | {ours / statistics.mean([before, after]):.3f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2 or set(sys.argv[2:]) - set(WORKLOADS):
        sys.exit(__doc__)
    main(*sys.argv[1:])
