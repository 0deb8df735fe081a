"""Time Kernel Tuner over tiled_gemm.cu's 48 configurations at 2048³, checking each. Needs CuPy."""

import time
from importlib.metadata import version
from pathlib import Path

import kernel_tuner
import numpy as np

SIZE = 2048
SPACE = {"BM": [128, 64], "BN": [128, 64], "BK": [16, 8, 32], "TM": [8, 4], "TN": [8, 4]}


def main() -> None:
    source = (Path(__file__).parent / "tiled_gemm.cu").read_text()
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), dtype=np.float32)
    arguments, expected = [a, b, np.zeros_like(a), *np.full(3, SIZE, np.int32)], a @ b

    start = time.perf_counter()
    results, _ = kernel_tuner.tune_kernel(
        "matmul",
        f"#define THREADS block_size_x\n{source}",
        (SIZE, SIZE),
        arguments,
        SPACE | {"block_size_x": [64, 128, 256, 512, 1024]},
        restrictions=["block_size_x * TM * TN == BM * BN"],
        grid_div_x=["BN"],
        grid_div_y=["BM"],
        answer=[None, None, expected, None, None, None],
        atol=1e-2,
        lang="cupy",
        quiet=True,
    )
    seconds = time.perf_counter() - start
    rate = f"{len(results)} in {seconds:.1f} s, {len(results) / seconds:.1f} a second"
    print(f"{rate} (version {version('kernel_tuner')})")


if __name__ == "__main__":
    main()
