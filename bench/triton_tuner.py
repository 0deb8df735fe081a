#!/usr/bin/env python3
"""Set kopt's tuner against triton.autotune, on one matrix product and from cold caches. Needs a GPU.

usage: triton_tuner.py KOPT

A search's time has its compiles and measurements. kopt's also has the start of Triton and a check of each
configuration, and autotune's leaves out the imports. Triton then launches both winners, in turns.
"""

import itertools
import json
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
import triton
from torch_timer import median_ms
from triton_files.matmul import matmul
from triton_workloads import KERNELS, WORKLOADS, launch_matmul, machine, options

KERNEL = KERNELS / "matmul.py"
ROUNDS = 4
# More than the search needs, so that it ends by itself.
TUNE_SECONDS = 30

Tuned = dict[str, int]


def space() -> list[Tuned]:
    lines = dict(re.findall(r"kopt: tune (\w+) = (.*)", KERNEL.read_text()))
    choices = itertools.product(*(map(int, values.split(",")) for values in lines.values()))
    return [dict(zip(lines, values, strict=True)) for values in choices]


def configuration(tuned: Tuned) -> triton.Config:
    named = options(tuned)
    return triton.Config({name: named.pop(name) for name in ("BM", "BN")}, **named)


def by_autotune() -> tuple[Tuned, int, float]:
    """The winner, how many configurations were tried, and the seconds of the search."""
    configurations = [configuration(tuned) for tuned in space()]
    tuner = triton.autotune(configurations, key=["N", "K"])(matmul)
    launch = launch_matmul({}, tuner)
    torch.cuda.synchronize()
    start = time.perf_counter()
    launch()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    return space()[configurations.index(tuner.best_config)], len(configurations), seconds


def by_kopt(kopt: str, folder: Path) -> tuple[Tuned, int, float]:
    flags = ["--tune-seconds", str(TUNE_SECONDS), "--results-dir", str(folder / "results")]
    WORKLOADS["matmul"].ask_kopt(kopt, folder, "tune", KERNEL, *flags)
    history = json.loads(next(folder.glob("results/*/history.json")).read_text())
    findings = history[0]["tuning"]
    return findings["cases"][0]["picked"], findings["tried"], findings["seconds"]


def main(kopt: str) -> None:
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TRITON_CACHE_DIR=f"{folder}/triton", KOPT_CACHE_DIR=f"{folder}/kopt")
        start = time.perf_counter()
        ours = by_kopt(kopt, Path(folder))
        command_seconds = time.perf_counter() - start
        theirs = by_autotune()
        launches = [launch_matmul(winner) for winner, _, _ in (ours, theirs)]
        samples: list[list[float]] = [[], []]
        for side in [0, 1, 1, 0] * (ROUNDS // 2):
            samples[side].append(median_ms(launches[side]))

    times = [statistics.median(each) for each in samples]
    print("| Tuner | Tried | Search | Winner | Its time |\n|---|---|---|---|---|")
    for name, (winner, tried, seconds), ms in zip(
        ["kopt", "triton.autotune"], [ours, theirs], times, strict=True
    ):
        values = ", ".join(f"{parameter} = {value}" for parameter, value in winner.items())
        print(f"| {name} | {tried} | {seconds:.1f} s | {values} | {1e3 * ms:.1f} µs |")
    print(f"| kopt over autotune | | {ours[2] / theirs[2]:.2f} | | {times[0] / times[1]:.3f} |\n")
    print(
        f"All of `kopt tune`, with its hidden checks, took {command_seconds:.1f} s on {os.cpu_count()} cores."
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
