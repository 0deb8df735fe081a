#!/usr/bin/env python3
"""Time a float32 GEMM run's best.cu against cuBLAS (torch.mm, TF32 off) on the same card.

usage: cublas_ratio.py KOPT RUN

The run's scalars must be named M, N and K. torch.mm neither scales nor adds to its output.
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import torch
from torch_timer import median_ms


def cublas_ms(m: int, n: int, k: int) -> float:
    a, b = torch.randn(m, k, device="cuda"), torch.randn(k, n, device="cuda")
    c = torch.empty(m, n, device="cuda")
    return median_ms(lambda: torch.mm(a, b, out=c))


def main(kopt: str, run: Path) -> None:
    command = [kopt, "eval", "--workload", str(run), str(run / "best.cu"), "--json"]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    cases = json.loads((run / "input_cases.json").read_text())["cases"]

    print(f"{result['device']}, {result['compiler']}, PyTorch {torch.__version__}\n")
    print("| M × N × K | best.cu | cuBLAS | Ratio |\n|---|---|---|---|")
    ratios = []
    for case, timed in zip(cases, result["cases"], strict=True):
        if case["purpose"] == "performance":
            m, n, k = (case["scalars"][name] for name in "MNK")
            ours, theirs = timed["latency_ms"], cublas_ms(m, n, k)
            ratios.append(theirs / ours)
            print(f"| {m} × {n} × {k} | {ours:.3f} ms | {theirs:.3f} ms | {ratios[-1]:.3f} |")
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.3f} |")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]))
