#!/usr/bin/env python3
"""Replay a recorded sweep through Kernel Tuner's strategies, for the table that replay.rs starts.

usage: replay_peer.py [SWEEP.csv]

Needs `pip install kernel-tuner`, and no GPU. Each strategy keeps its default options and runs in simulation
mode, where only the first visit to a configuration of the sweep counts against the budget. Kernel Tuner
draws its Latin hypercubes unseeded, so the strategies that start from one vary a little between runs.
"""

import csv
import json
import math
import random
import statistics
import sys
import tempfile
import warnings
from pathlib import Path

import kernel_tuner
import numpy as np

SEEDS = 50
STRATEGIES = [
    "bayes_opt",
    "genetic_algorithm",
    "simulated_annealing",
    "dual_annealing",
    "greedy_ils",
    "greedy_mls",
    "pso",
    "diff_evo",
    "hybrid_vndx",
    "adaptive_tabu_greywolf",
    "random_sample",
]

# Milliseconds for each configuration; infinite where it failed.
Times = dict[tuple[int, ...], float]


def read_sweep(path: Path) -> tuple[list[str], Times]:
    header, *rows = csv.reader(path.read_text().splitlines())
    count = header.index("ms")
    return header[:count], {tuple(map(int, row[:count])): float(row[count] or "inf") for row in rows}


def write_cache(path: Path, names: list[str], times: Times) -> None:
    entries = {
        ",".join(map(str, point)): {
            **dict(zip(names, point, strict=True)),
            "time": ms if math.isfinite(ms) else "RuntimeFailedConfig",
        }
        for point, ms in times.items()
    }
    cache = {"device_name": "recorded", "kernel_name": "kernel", "tune_params_keys": names, "cache": entries}
    path.write_text(json.dumps(cache, indent=""))


def visit(strategy: str, budget: int, names: list[str], times: Times, cache: Path) -> Times:
    """The configurations that one run of the strategy tries, in order."""

    def recorded(config: dict[str, int]) -> bool:
        return tuple(config[name] for name in names) in times

    results, _ = kernel_tuner.tune_kernel(
        "kernel",
        "__global__ void kernel() {}",
        1,
        [],
        {name: sorted({point[i] for point in times}) for i, name in enumerate(names)},
        restrictions=recorded,
        strategy=strategy,
        strategy_options={"max_fevals": budget},
        cache=str(cache),
        simulation_mode=True,
        quiet=True,
    )
    points = (tuple(result[name] for name in names) for result in results)
    return {point: times[point] for point in points if point in times}


def search(strategy: str, seed: int, names: list[str], times: Times, cache: Path) -> float:
    """The best time that the strategy finds in a tenth of the space."""
    random.seed(seed)
    np.random.seed(seed)
    budget = len(times) // 10
    visited: Times = {}
    # The annealers can stop with most of the budget left. Restarting lets them spend it.
    while len(visited) < budget:
        visited |= visit(strategy, budget, names, times, cache)
    return min(list(visited.values())[:budget])


def main() -> None:
    path = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "sweeps" / "wide_gemm.csv"
    names, times = read_sweep(path)
    optimum = min(times.values())
    # Every run would warn that no parameter is called block_size_x.
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder) / "cache.json"
        write_cache(cache, names, times)
        for strategy in STRATEGIES:
            found = (search(strategy, seed, names, times, cache) for seed in range(SEEDS))
            gaps = sorted(100 * (ms / optimum - 1) for ms in found)
            median, high = statistics.median(gaps), gaps[math.ceil(0.9 * SEEDS) - 1]
            print(f"| Kernel Tuner, {strategy} | {median:.1f}% | {high:.1f}% |", flush=True)


if __name__ == "__main__":
    main()
