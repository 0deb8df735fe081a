#!/usr/bin/env python3
"""Shows whether a 10% difference is resolved at 5 µs, by events and by a graph. Needs a GPU.

usage: bench/short_kernels.py KOPT
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

REPEATS = 5
CYCLES = 8000
KERNEL = """// kopt: launch twice<<<1, 64>>>(x, y)
__global__ void twice(const float* x, float* y) {
    for (const long long start = clock64(); clock64() - start < CYCLES;) {}
    y[threadIdx.x] = 2 * x[threadIdx.x];
}
"""


def microseconds(kopt: str, folder: Path, timing: str, cycles: int) -> float:
    cases = {"tensors": {"x": {"shape": [64]}, "y": {"shape": [64]}}, "cases": [{"timing": timing}]}
    (folder / "cases.json").write_text(json.dumps(cases))
    (folder / "k.cu").write_text(KERNEL)
    files = ["--reference", folder / "k.cu", "--input-cases", folder / "cases.json", folder / "k.cu"]
    done = subprocess.run(
        [kopt, "eval", "--json", f"-DCYCLES={cycles}", *map(str, files)], stdout=subprocess.PIPE, check=True
    )
    return 1e3 * float(json.loads(done.stdout)["geometric_mean_ms"])


def main(kopt: str) -> None:
    print("| Timing | Cycles of waiting | Least µs | Most µs |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for timing in ("events", "graph"):
            for cycles in (CYCLES, CYCLES * 11 // 10):
                times = [microseconds(kopt, Path(folder), timing, cycles) for _ in range(REPEATS)]
                print(f"| {timing} | {cycles} | {min(times):.3f} | {max(times):.3f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
