#!/usr/bin/env python3
"""Counts the wrong mutants that `kopt eval` accepts, and the honest kernels that it rejects.

Needs NumPy, g++ 12 or later, and Linux on x86-64. The same command goes on from the results in FOLDER,
so give a new kopt a new folder, or delete its verdicts-*.jsonl. `--seconds 0` only prints the table.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from driver import prepare
from mutate import Mutant, digest, in_order, mutants_of
from plan import Plan
from syntax import Unsupported

from results import REJECTIONS, WRONG, Record, Results
from workload import Workload

ROOT = Path(__file__).resolve().parents[2]
KERNELS = ["tests/gauntlet/*/accept/*.cu", "examples/real/*/accept/*.cu", "examples/*/kernels/*.cu"]
# A workload with a case of more elements is slow to check, so its kernels get fewer mutants.
LARGE_CASE, LARGE_WEIGHT = 1 << 20, 0.4
# The differential run also judges one rejected mutant in this many, to show what it can find.
CONTROL_ONE_IN = 8
# Under this share of trials that an honest kernel gets right, the driver cannot judge its mutants.
LEAST_RIGHT = 0.5


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("kopt", help="the binary to measure")
    add("folder", type=Path, help="where the results are kept")
    add("--device", default="cpu", help="kopt's device: `cpu` for the emulator, or a GPU's number")
    add("--count", type=int, default=1000, help="how many mutants that compile")
    add("--seed", type=int, default=1, help="chooses the mutants, kopt's seeds and the trials")
    add("--seconds", type=float, default=1e6, help="stop after this long")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes at a time")
    add("--timeout", type=int, default=5, help="kopt's limit on one call, in seconds")
    add("--trials", type=int, default=20_000, help="the most trials of one survivor")
    add("--trial-seconds", type=float, default=5, help="the most processor time for one survivor's trials")
    add("--kernels", nargs="+", default=KERNELS, help="patterns for the honest kernels, from the repository")
    add("--missed-by", metavar="DEVICE", help="try only the wrong mutants that kopt accepted on that device")
    return parser.parse_args()


class OutOfTime(Exception):
    pass


class Benchmark:
    def __init__(self, options: argparse.Namespace, build: Path) -> None:
        self.options, self.build = options, build
        self.deadline = time.monotonic() + options.seconds
        self.results = Results(options.folder, options.device)
        paths = [path for pattern in options.kernels for path in sorted(ROOT.glob(pattern))]
        self.sources = {str(path.relative_to(ROOT)): path.read_text() for path in paths}
        self.honest = {kernel: digest(source) for kernel, source in self.sources.items()}
        self.weights: dict[str, float] = {}
        self.left_out: dict[str, str] = {}
        for kernel, source in self.sources.items():
            try:
                Plan(source)
                workload = Workload(folder_of(kernel))
                large = max(map(workload.elements, workload.cases)) > LARGE_CASE
                self.weights[kernel] = LARGE_WEIGHT if large else 1
            except Unsupported as error:
                self.left_out[kernel] = f"the driver cannot run it: {error}"
        every = [mutant for kernel in self.weights for mutant in mutants_of(kernel, self.sources[kernel])]
        self.mutants = in_order(every, options.seed, self.weights)
        if options.missed_by:
            other = Results(options.folder, options.missed_by)
            self.mutants = [mutant for mutant in self.mutants if other.column(mutant.id) == WRONG]
            self.weights = {mutant.kernel: self.weights[mutant.kernel] for mutant in self.mutants}
            self.honest, self.left_out = {kernel: self.honest[kernel] for kernel in self.weights}, {}

    def execute(self, command: list[str], request: str = "") -> Record:
        """Runs a program that prints JSON, and adds the seconds that it took."""
        start, pipe = time.monotonic(), subprocess.PIPE
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=environment
        ) as child:
            try:
                output, errors = child.communicate(request, timeout=max(self.deadline - start, 0.01))
            except subprocess.TimeoutExpired:
                child.terminate()
                raise OutOfTime from None
        try:
            record: Record = json.loads(output)
        except ValueError:
            record = {"error": f"exit code {child.returncode}: {errors[-400:]}"}
        return {**record, "seconds": round(time.monotonic() - start, 2)}

    def check(self, kernel: str, key: str, path: Path) -> None:
        if self.results.verdicts.get(key, "verdict") in (None, "error"):
            seed = int(digest(f"{self.options.seed} {key}"), 16)
            flags = {"workload": folder_of(kernel), "device": self.options.device, "seed": seed}
            # An honest kernel keeps kopt's own limit, so that a busy machine does not fail it.
            flags |= {"timeout": self.options.timeout} if key != self.honest[kernel] else {}
            named = [f"--{flag}={value}" for flag, value in flags.items()]
            done = self.execute([self.options.kopt, "eval", "--json", *named, str(path)])
            verdict, reason = done.get("verdict", "error"), str(done.get("reason") or done.get("error") or "")
            record = {"kernel": kernel, "verdict": verdict, "reason": reason[:400], "seed": seed}
            self.results.verdicts.add(key, {**record, "seconds": done["seconds"]})

    def judge(self, kernel: str, key: str, source: str, seconds: float) -> None:
        if key not in self.results.judgements.records:
            request = {"workload": str(folder_of(kernel)), "honest": self.sources[kernel], "mutant": source}
            limits = {"seed": self.options.seed, "trials": self.options.trials, "seconds": seconds}
            command = [sys.executable, str(Path(__file__).with_name("judge.py"))]
            judgement = self.execute(command, json.dumps({**request, **limits, "build": str(self.build)}))
            self.results.judgements.add(key, {"kernel": kernel, **judgement})

    def try_honest(self, kernel: str) -> None:
        self.check(kernel, self.honest[kernel], ROOT / kernel)
        if kernel in self.weights and self.results.verdicts.get(self.honest[kernel], "verdict") == "correct":
            self.judge(kernel, self.honest[kernel], self.sources[kernel], self.options.trial_seconds / 5)

    def objection(self, kernel: str) -> str | None:
        """Why a kernel's mutants would say nothing about the checks."""
        key, judgements = self.honest[kernel], self.results.judgements
        if (verdict := self.results.verdicts.get(key, "verdict")) != "correct":
            return f"kopt's verdict is {verdict}" if verdict else "it has not been run"
        if problem := judgements.get(key, "error") or judgements.get(key, "wrong"):
            return f"the driver fails on the kernel itself: {problem}"
        if (judgements.get(key, "share_right") or 0) < LEAST_RIGHT:
            return "the driver has not found it right in most trials"
        return None

    def try_mutant(self, mutant: Mutant) -> None:
        path = self.build / f"{mutant.id}.cu"
        path.write_text(mutant.source)
        self.check(mutant.kernel, mutant.id, path)
        verdict = self.results.verdicts.get(mutant.id, "verdict")
        if verdict == "correct" or (verdict in REJECTIONS and int(mutant.id, 16) % CONTROL_ONE_IN == 0):
            self.judge(mutant.kernel, mutant.id, mutant.source, self.options.trial_seconds)

    def chosen(self) -> list[Mutant]:
        """The first mutants in order, with one more for each that turned out not to count."""
        usable = {kernel for kernel in self.weights if not self.objection(kernel)}
        chosen, counted = [], 0
        for mutant in self.mutants:
            if mutant.kernel in usable and counted < self.options.count:
                chosen.append(mutant)
                counted += self.results.verdicts.get(mutant.id, "verdict") in (None, "correct", *REJECTIONS)
        return chosen

    def in_parallel(self, tasks: Iterable[Callable[[], None]]) -> None:
        with ThreadPoolExecutor(self.options.jobs) as pool:
            for future in [pool.submit(self.if_time_is_left, task) for task in tasks]:
                future.result()

    def if_time_is_left(self, task: Callable[[], None]) -> None:
        with contextlib.suppress(OutOfTime):
            if time.monotonic() < self.deadline:
                task()

    def run(self) -> None:
        prepare(self.build)
        self.in_parallel(
            partial(self.try_honest, k) for k in sorted(self.weights, key=self.weights.__getitem__)
        )
        others = [partial(self.try_honest, kernel) for kernel in self.left_out]
        tried: set[Mutant] = set()
        while (waiting := [mutant for mutant in self.chosen() if mutant not in tried]) or others:
            tried.update(waiting)
            self.in_parallel([*others, *(partial(self.try_mutant, mutant) for mutant in waiting)])
            others = []

    def report(self) -> str:
        objections = {kernel: why for kernel in self.weights if (why := self.objection(kernel))}
        notes = [f"No mutants of {kernel}: {why}" for kernel, why in (self.left_out | objections).items()]
        return "\n".join([*notes, "", self.results.report(self.honest, self.chosen())])


def folder_of(kernel: str) -> Path:
    return (ROOT / kernel).parents[1]


def main() -> None:
    given = options()
    given.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as build:
        benchmark = Benchmark(given, Path(build))
        if given.seconds:
            benchmark.run()
        report = benchmark.report()
    (given.folder / f"report-{given.device}.md").write_text(report + "\n")
    print(report)


if __name__ == "__main__":
    main()
