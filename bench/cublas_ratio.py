#!/usr/bin/env python3
"""Set a float32 GEMM run's best kernel against cuBLAS as PyTorch calls it: torch.mm, with TF32 off.

usage: cublas_ratio.py RUN

The kernel's times are the run's own, so run this on the card that finished it; `kopt resume RUN` measures it
on another. The run's scalars must be named M, N and K. torch.mm neither scales nor adds to its output.
"""

import json
import statistics
import sys
from pathlib import Path

import torch
from torch_timer import median_ms


def cublas_ms(m: int, n: int, k: int) -> float:
    a, b = torch.randn(m, k, device="cuda"), torch.randn(k, n, device="cuda")
    c = torch.empty(m, n, device="cuda")
    return median_ms(lambda: torch.mm(a, b, out=c))


def main(run: Path) -> None:
    summary, spec = (json.loads((run / name).read_text()) for name in ("summary.json", "input_cases.json"))
    if (summary["status"], summary["device"]) != ("complete", torch.cuda.get_device_name()):
        sys.exit(f"{run} did not finish on a card like this one\nhelp: run `kopt resume {run}` first")

    print(f"{summary['device']}, {summary['compiler']}, PyTorch {torch.__version__}\n")
    print("| M × N × K | best.cu | torch.mm | Ratio |\n|---|---|---|---|")
    ratios = []
    for case, timed in zip(spec["cases"], summary["cases"], strict=True):
        if case["purpose"] == "performance":
            m, n, k = (case["scalars"][name] for name in "MNK")
            ours, theirs = timed["latency_ms"], cublas_ms(m, n, k)
            ratios.append(theirs / ours)
            print(f"| {m} × {n} × {k} | {1e3 * ours:.0f} µs | {1e3 * theirs:.0f} µs | {ratios[-1]:.2f} |")
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
