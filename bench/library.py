#!/usr/bin/env python3
"""Optimize the built-in workloads with no model, and set each winner against PyTorch on the same card.

usage: library.py KOPT [NAME ...] [-- FLAGS FOR KOPT]

PyTorch's time is the better of eager and torch.compile, with TF32 off. The runs go to
results/library. Any that are there already are resumed, which on another card measures them again.
"""

import json
import math
import statistics
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_timer import median_ms

Scalars = dict[str, Any]
# Runs take turns on the card, so only their compiles and checks overlap.
JOBS = 3


def rope(s: Scalars, x: Tensor, cosine: Tensor, sine: Tensor) -> Tensor:
    low, high = x[..., : s["dim"] // 2].float(), x[..., s["dim"] // 2 :].float()
    return torch.cat((low * cosine - high * sine, high * cosine + low * sine), dim=-1).bfloat16()


def preprocess(s: Scalars, image: Tensor, colour: Tensor, taps: Tensor) -> Tensor:
    resized = functional.interpolate(image.movedim(3, 1).float(), (s["out_h"], s["out_w"]), mode="bilinear")
    mixed = (((resized / 255 - 0.45) / 0.225).unsqueeze(1) * colour.view(3, 3, 1, 1)).sum(dim=2)
    return functional.conv2d(functional.pad(mixed, [1] * 4, "replicate"), taps.unsqueeze(1), groups=3)


# Each takes a case's scalars, and then the workload's inputs in order.
OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "softmax": lambda s, x: torch.softmax(x, dim=1),
    "layernorm": lambda s, x, weight, bias: functional.layer_norm(x, [s["cols"]], weight, bias, s["eps"]),
    "rmsnorm": lambda s, x, weight: functional.rms_norm(x, [s["cols"]], weight, s["eps"]),
    "cross-entropy": lambda s, x, target: functional.cross_entropy(x.float(), target, reduction="none"),
    "rope": rope,
    "reduce": lambda s, x: x.sum(),
    "preprocess": preprocess,
    "sgemm": lambda s, a, b: torch.mm(a, b),
    "gemm-bf16": lambda s, a, b: torch.mm(a, b),
    "swiglu": lambda s, x, gate, up: functional.silu(x @ gate) * (x @ up),
    "attention": lambda s, q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
}
# torch.compile would call the same library routine.
EAGER_ONLY = {"sgemm", "gemm-bf16", "attention"}
TYPES = {"bfloat16": torch.bfloat16, "float": torch.float32, "long": torch.int64, "uint8_t": torch.uint8}


def inputs(spec: dict[str, Any], scalars: Scalars) -> list[Tensor]:
    """Tensors of the workload's shapes, types and fills."""

    def value(expression: object) -> int:
        dividend, _, divisor = str(expression).partition(" / ")
        return int(scalars.get(dividend, dividend)) // int(divisor or 1)

    tensors = []
    for parameter in spec["signature"].split("(")[1].split(", "):
        if parameter.startswith("const"):
            tensor = spec["tensors"][parameter.split()[-1]]
            dtype = next(dtype for word, dtype in TYPES.items() if word in parameter)
            empty = torch.empty([value(size) for size in tensor["shape"]], dtype=dtype, device="cuda")
            kind, _, bounds = tensor["fill"].rstrip(")").partition("(")
            first, second = bounds.split(", ")
            if kind == "integers":
                tensors.append(empty.random_(value(first), value(second)))
            else:
                tensors.append(getattr(empty, f"{kind}_")(float(first), float(second)))
    return tensors


def pytorch_ms(name: str, spec: dict[str, Any], scalars: Scalars) -> tuple[float, float]:
    """Eager, and compiled."""
    operation, tensors = OPERATIONS[name], inputs(spec, scalars)
    eager = median_ms(lambda: operation(scalars, *tensors))
    if name in EAGER_ONLY:
        return eager, math.inf
    torch.compiler.reset()
    compiled = torch.compile(operation, dynamic=False)
    return eager, median_ms(lambda: compiled(scalars, *tensors))


def optimize(kopt: str, name: str, flags: list[str]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The winner's result in each case, and the workload.

    These are of calls on end, as PyTorch's are. The summary's are between other kernels, on a cooler card.
    """
    folder = Path("results", "library", name)
    start = ["--workload", name, "--provider", "none", "--results-dir", str(folder)]
    command = [kopt, *(["resume", str(folder / "run-001")] if folder.exists() else start), "--json", *flags]
    summary = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    history, spec = (
        json.loads((folder / "run-001" / f"{file}.json").read_text()) for file in ("history", "input_cases")
    )
    best = next(entry for entry in history if entry["iteration"] == summary["best_iteration"])
    return [case["harness_result"] for case in best["case_runs"]], spec


def main(kopt: str, names: list[str], flags: list[str]) -> None:
    # PyTorch starts on the card only once kopt is done with it.
    with ThreadPoolExecutor(JOBS) as pool:
        runs = dict(zip(names, pool.map(lambda name: optimize(kopt, name, flags), names), strict=True))
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| Workload | Case | kopt, µs | Of its ceiling | Eager | Compiled | Speedup |\n" + "|---" * 7 + "|")
    speedups = {}
    for name, (results, spec) in runs.items():
        ratios = []
        for case, found in zip(spec["cases"], results, strict=True):
            if case["purpose"] == "performance":
                ours, theirs = found["latency_ms"], pytorch_ms(name, spec, case["scalars"])
                ratios.append(min(theirs) / ours)
                shape = " × ".join(str(size) for size in case["scalars"].values() if isinstance(size, int))
                ceiling = "{percent_of_ceiling:.1f}% ({bound})".format(**found["roofline"])
                times = " | ".join(f"{1e3 * ms:.1f}" if ms < math.inf else "" for ms in theirs)
                print(f"| {name} | {shape} | {1e3 * ours:.1f} | {ceiling} | {times} | {ratios[-1]:.2f}× |")
        speedups[name] = statistics.geometric_mean(ratios)
        if len(ratios) > 1:
            print(f"| {name} | Geometric mean | | | | | {speedups[name]:.3f}× |")
    print(f"\nGeometric mean of the workloads: {statistics.geometric_mean(speedups.values()):.2f}×")
    if speedups.pop("preprocess", None) and speedups:
        print(f"Without preprocess: {statistics.geometric_mean(speedups.values()):.2f}×")


if __name__ == "__main__":
    cut = [*sys.argv, "--"].index("--")
    if cut < 2 or not set(sys.argv[2:cut]) <= set(OPERATIONS):
        sys.exit(f"{__doc__}\nNames: {', '.join(OPERATIONS)}")
    main(sys.argv[1], sys.argv[2:cut] or list(OPERATIONS), sys.argv[cut + 1 :])
