"""The workloads of the Triton benchmarks, each as kopt takes it and as Triton launches it."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import triton
from triton_files.matmul import matmul
from triton_files.scale import scale
from triton_files.softmax import softmax

KERNELS = Path(__file__).resolve().parent / "triton_files"
SIDE, ELEMENTS = 4096, 1 << 25

Launch = Callable[[], object]


@dataclass(frozen=True)
class Workload:
    reference: str
    shapes: dict[str, list[str]]
    # Each size's step, which is its value in the small case, and its timed value.
    sizes: dict[str, tuple[int, int]]
    scalars: dict[str, float]

    def ask_kopt(self, kopt: str, folder: Path, *arguments: str | Path) -> dict[str, Any]:
        cases = {
            "tensors": {name: {"shape": shape} for name, shape in self.shapes.items()},
            "ranges": {
                name: {"min": step, "max": size, "multiple_of": step}
                for name, (step, size) in self.sizes.items()
            },
            "fixed_values": True,
            "cases": [
                {
                    "purpose": purpose,
                    "scalars": self.scalars | {name: pair[at] for name, pair in self.sizes.items()},
                }
                for at, purpose in enumerate(["correctness", "performance"])
            ],
        }
        (folder / "cases.json").write_text(json.dumps(cases))
        (folder / "reference.cu").write_text(self.reference)
        files = ["--reference", folder / "reference.cu", "--input-cases", folder / "cases.json"]
        command = [kopt, *arguments, *files, "--python", sys.executable, "--json"]
        done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(f"kopt exited with {done.returncode}\n{done.stdout}")
        return dict(json.loads(done.stdout))


WORKLOADS = {
    "scale": Workload(
        """// kopt: launch scale<<<ceil_div(n, 256), 256>>>(x, y, a, n)
        __global__ void scale(const float* x, float* y, float a, int n) {
            const int i = blockIdx.x * 256 + threadIdx.x;
            if (i < n) y[i] = a * x[i];
        }""",
        {"x": ["n"], "y": ["n"]},
        {"n": (16, ELEMENTS)},
        {"a": 1.5},
    ),
    "softmax": Workload(
        """// kopt: launch softmax<<<rows, 1>>>(x, y, rows, cols)
        __global__ void softmax(const float* x, float* y, int rows, int cols) {
            x += blockIdx.x * cols, y += blockIdx.x * cols;
            float top = x[0];
            double sum = 0;
            for (int c = 1; c < cols; ++c) top = fmaxf(top, x[c]);
            for (int c = 0; c < cols; ++c) sum += expf(x[c] - top);
            for (int c = 0; c < cols; ++c) y[c] = expf(x[c] - top) / float(sum);
        }""",
        {"x": ["rows", "cols"], "y": ["rows", "cols"]},
        {"rows": (1, SIDE), "cols": (16, SIDE)},
        {},
    ),
    "matmul": Workload(
        """// kopt: launch matmul<<<dim3(N / 256, M / 8), 256>>>(A, B, C, M, N, K)
        #include <cuda_fp16.h>
        __global__ void matmul(const half* A, const half* B, half* C, int M, int N, int K) {
            const int row = blockIdx.y * 8, col = blockIdx.x * 256 + threadIdx.x;
            float sums[8] = {};
            for (int k = 0; k < K; ++k)
                for (int i = 0; i < 8; ++i) sums[i] += float(A[(row + i) * K + k]) * float(B[k * N + col]);
            for (int i = 0; i < 8; ++i) C[(row + i) * N + col] = half(sums[i]);
        }""",
        {"A": ["M", "K"], "B": ["K", "N"], "C": ["M", "N"]},
        dict.fromkeys("MNK", (256, SIDE)),
        {},
    ),
}


def normal(count: int, dtype: torch.dtype, *shape: int) -> list[torch.Tensor]:
    return [torch.randn(shape, dtype=dtype, device="cuda") for _ in range(count)]


def launch_scale(_: dict[str, int]) -> Launch:
    x, y = normal(2, torch.float32, ELEMENTS)
    return lambda: scale[(ELEMENTS // 1024,)](x, y, 1.5, ELEMENTS, 1024)


def launch_softmax(tuned: dict[str, int]) -> Launch:
    x, y = normal(2, torch.float32, SIDE, SIDE)
    return lambda: softmax[(SIDE,)](x, y, SIDE, 4096, **options(tuned))


def launch_matmul(tuned: dict[str, int], kernel: triton.KernelInterface = matmul) -> Launch:
    a, b, c = normal(3, torch.float16, SIDE, SIDE)
    launcher = kernel[lambda meta: (SIDE // meta["BN"], SIDE // meta["BM"])]
    return lambda: launcher(a, b, c, SIDE, SIDE, **options(tuned))


LAUNCHES: dict[str, Callable[[dict[str, int]], Launch]] = {
    "scale": launch_scale,
    "softmax": launch_softmax,
    "matmul": launch_matmul,
}


def options(tuned: dict[str, int]) -> dict[str, int]:
    """A plan's values under Triton's names."""
    return {name.lower() if name.startswith("NUM_") else name: value for name, value in tuned.items()}


def machine() -> str:
    return f"{torch.cuda.get_device_name()}, Triton {triton.__version__}\n"
