#!/usr/bin/env python3
"""Times whole runs of built-in workloads with no model: all at once on one device, and then in a row.

Each of the two starts with empty caches, so NVRTC should be installed, or it is downloaded twice.
"""

import argparse
import contextlib
import ctypes
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

FIVE = ["softmax", "layernorm", "cross-entropy", "gemm-bf16", "attention"]
PR_SET_CHILD_SUBREAPER = 36


@dataclass
class Ran:
    seconds: float
    waits: int
    saw_a_stranger: bool


def run(command: list[str], workload: str) -> Ran:
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        done = subprocess.run(
            [*command, f"--workload={workload}"], cwd=folder, capture_output=True, text=True
        )
        seconds = time.monotonic() - start
    if done.returncode:
        sys.exit(f"{workload} failed:\n{done.stderr}")
    return Ran(seconds, done.stderr.count(" in line"), "another process" in done.stderr)


def cpu_seconds() -> float:
    """kopt does not wait for its workers to go, so they end as children of this process."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def first_runs(command: list[str], workloads: list[str]) -> None:
    print("| Workload | First run, s | Of the CPU, s |\n|---|---|---|")
    for workload in workloads:
        before, ran = cpu_seconds(), run(command, workload)
        print(f"| {workload} | {ran.seconds:.1f} | {cpu_seconds() - before:.1f} |", flush=True)


@contextlib.contextmanager
def empty_caches() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(KOPT_CACHE_DIR=f"{folder}/kopt", CUDA_CACHE_PATH=f"{folder}/cuda")
        yield


def sharing(command: list[str], workloads: list[str]) -> None:
    with empty_caches(), ThreadPoolExecutor(len(workloads)) as pool:
        together = list(pool.map(lambda workload: run(command, workload), workloads))
    with empty_caches():
        alone = [run(command, workload) for workload in workloads]
    print("\n| Workload | Alone, s | Among the others, s | Notes of a wait | Warned of another process |")
    print("|---|---|---|---|---|")
    for name, one, shared in zip(workloads, alone, together, strict=True):
        times = f"{one.seconds:.1f} | {shared.seconds:.1f}"
        print(f"| {name} | {times} | {shared.waits} | {shared.saw_a_stranger} |")
    in_a_row, at_once = sum(each.seconds for each in alone), max(each.seconds for each in together)
    print(f"\nIn a row: {in_a_row:.1f} s. At once: {at_once:.1f} s, or {at_once / in_a_row:.2f} of that.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kopt", type=Path)
    parser.add_argument("workloads", nargs="*", default=FIVE)
    parser.add_argument("--device", default="0")
    parser.add_argument("--first-only", action="store_true", help="time only each one's first run")
    args = parser.parse_intermixed_args()
    kopt = str(args.kopt.resolve() if args.kopt.exists() else args.kopt)
    command = [kopt, "--provider=none", f"--device={args.device}", "--seed=1"]
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    (first_runs if args.first_only else sharing)(command, args.workloads)


if __name__ == "__main__":
    main()
