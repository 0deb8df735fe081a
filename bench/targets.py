#!/usr/bin/env python3
"""Measure how fast kopt evaluates and tunes, with cold caches, and print a table. Needs a GPU.

usage: targets.py KOPT [tuning|candidate|large|long|record ...]

With no names, all but `record` run. `tuning` also times Kernel Tuner, if it and CuPy are installed.
`record` sweeps wide_gemm.cu in full and writes wide_gemm.csv here, for the `replay` benchmark.
Every reply in these runs is scripted.
"""

import contextlib
import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TESTS = HERE.parent / "tests"
TILED = (HERE / "tiled_gemm.cu").read_text()


class Bench:
    """A folder with its own empty caches."""

    def __init__(self, kopt: str, folder: Path) -> None:
        self.kopt, self.folder, self.run_dir = kopt, folder, folder / "results" / "run-001"
        caches = {"KOPT_CACHE_DIR": str(folder / "cache"), "CUPY_CACHE_DIR": str(folder / "cupy")}
        self.env = os.environ | caches | {"CUDA_CACHE_DISABLE": "1", "KOPT_DATA_DIR": str(folder / "data")}

    def workload(self, source: Path, cases: list[dict[str, Any]]) -> None:
        shutil.copytree(source, self.folder / "w")
        file = self.folder / "w" / "input_cases.json"
        spec = json.loads(file.read_text()) | {"cases": cases}
        for name, bounds in spec["ranges"].items():
            bounds["max"] = max(case["scalars"][name] for case in cases)
        file.write_text(json.dumps(spec))

    def gemm(self, timed: list[int], checked: tuple[int, ...] = ()) -> None:
        sizes = [("correctness", n) for n in checked] + [("performance", n) for n in timed]
        cases = [{"purpose": purpose, "scalars": dict.fromkeys("MNK", n)} for purpose, n in sizes]
        self.workload(TESTS / "gauntlet" / "matmul", cases)

    def run(self, *arguments: str, code: int = 0) -> float:
        """Returns the seconds that kopt took."""
        start = time.perf_counter()
        done = subprocess.run([self.kopt, *arguments], cwd=self.folder, env=self.env, capture_output=True)
        if done.returncode != code:
            sys.exit(f"kopt {' '.join(arguments)} failed:\n{done.stderr.decode()[-2000:]}")
        return time.perf_counter() - start

    def history(self) -> list[dict[str, Any]]:
        return list(json.loads((self.run_dir / "history.json").read_text()))

    def scripted(self, kernel: str, iterations: int) -> float:
        """Starts a run from the reference, whose every reply is `kernel`."""
        (self.folder / "reply.md").write_text(f"```cuda\n{kernel}```\n")
        model = [
            "--model-command",
            "cat reply.md",
            "--ceiling-percent",
            "0",
            "--max-iterations",
            str(iterations),
        ]
        return self.run(
            "--workload", "w", "--initial-kernel", "w/reference.cu", "--tune-seconds", "0", *model
        )


def row(what: str, found: str) -> None:
    print(f"| {what} | {found} |", flush=True)


def tuning(bench: Bench) -> None:
    bench.gemm([2048])
    whole = bench.run("tune", "--workload", "w", str(HERE / "tiled_gemm.cu"), "--tune-seconds", "600")
    entry = bench.history()[0]
    tried, seconds = entry["tuning"]["tried"], entry["tuning"]["seconds"]
    row("kopt's sweep of tiled_gemm.cu", f"{tried} in {seconds:.2f} s, {tried / seconds:.1f} a second")
    row("The whole `kopt tune`, with start-up, probes and reports", f"{whole:.1f} s")

    # The true best is sought among the quick times' leaders, each given a full evaluation.
    trials = [trial for trial in csv.DictReader((bench.run_dir / "sweep.csv").open()) if trial["case_0_ms"]]
    leaders = sorted(trials, key=lambda trial: float(trial["case_0_ms"]))[:8]
    picks = [
        ", ".join(f"{name} = {trial[name]}" for name in entry["tuning"]["cases"][0]["picked"])
        for trial in leaders
    ]
    for number, pick in enumerate(picks, 1):
        (bench.folder / f"{number}.md").write_text(f"```cuda\n{TILED}// kopt: pick {pick}\n```\n")
    command = "n=$(($(cat count 2>/dev/null || echo 0) + 1)); echo $n > count; cat $n.md"
    model = ["--model-command", command, "--max-iterations", str(len(picks))]
    bench.run("resume", str(bench.run_dir), "--tune-seconds", "0", *model)
    ours, *others = (candidate["geometric_mean_ms"] for candidate in bench.history())
    row("Its winner, against the best of the 8 leaders", f"{ours:.4f} ms and {min(others):.4f} ms")

    peer = [sys.executable, str(HERE / "kernel_tuner_sweep.py")]
    done = subprocess.run(peer, cwd=bench.folder, env=bench.env, capture_output=True, text=True)
    row("Kernel Tuner's sweep", (done.stdout.strip() or f"not run: {done.stderr.strip()}").splitlines()[-1])


def candidate(bench: Bench) -> None:
    bench.gemm([1024, 2048, 4096], checked=(33, 257))
    bench.scripted(TILED, 1)
    entry = bench.history()[1]
    checks, probes = entry["check_seconds"], entry["probe_seconds"]
    assert checks["compile"] > 0.05 and probes["total"] > 0, "the candidate must be new, and be probed"
    results = [case["harness_result"] for case in entry["case_runs"]]
    launches = sum(result["latency_ms"] * (result["timed_launches"] + 11) for result in results) / 1e3
    beyond = checks["total"] - checks["compile"] - launches
    parts = f"compile {checks['compile']:.2f}, launches {launches:.2f}, the rest {beyond:.2f}"
    row("A new candidate, checks 1 to 3", f"{checks['total']:.2f} s: {parts}")
    row("Its hidden probes, less the sanitizer", f"{probes['total'] - probes['sanitizer']:.2f} s")


def memory_mib(program: str) -> dict[str, int]:
    """Of every process that runs `program`. `Pss` counts a page that they share once, and `Rss` each time."""
    sizes: dict[str, list[int]] = {"Pss": [], "Rss": []}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(process / "exe") == os.path.realpath(program):
                for line in (process / "smaps_rollup").read_text().splitlines():
                    name, _, size = line.partition(":")
                    if name in sizes:
                        sizes[name].append(int(size.split()[0]) >> 10)
    return {"together": sum(sizes["Pss"]), "summed": sum(sizes["Rss"]), "one": max(sizes["Rss"], default=0)}


def large(bench: Bench) -> None:
    bench.workload(TESTS / "gauntlet" / "relu", [{"scalars": {"a": 1.5, "n": 1 << 29}}])
    peak = memory_mib(bench.kopt)
    with ThreadPoolExecutor() as pool:
        job = pool.submit(bench.run, "eval", "--workload", "w", "w/accept/vectorized.cu")
        while not job.done():
            peak = {name: max(size, peak[name]) for name, size in memory_mib(bench.kopt).items()}
            time.sleep(0.05)
    row("A 4 GiB case, every check", f"{job.result():.0f} s")
    peaks = "{together} MiB in all; {one} in one process; {summed} if shared pages count each time"
    row("Its peak host memory", peaks.format(**peak))


def long(bench: Bench) -> None:
    bench.workload(TESTS / "gauntlet" / "relu", [{"scalars": {"a": 1.5, "n": 1 << 16}}])
    # Slower than the initial kernel, so that no candidate is probed.
    slow = (
        (bench.folder / "w" / "reference.cu")
        .read_text()
        .replace("    if (i < n)", "    __nanosleep(9000);\n    if (i < n)")
    )
    bench.scripted(slow, 1000)
    prompts = sorted(
        (bench.run_dir / "calls").glob("*.prompt.md"), key=lambda file: int(file.name.split("-")[0])
    )
    asked = [json.loads(line).get("asked") for line in (bench.run_dir / "journal.jsonl").open()]
    stamps = [(bench.run_dir / "blobs" / call["prompt"]).stat().st_mtime for call in asked if call]
    for first, last in [(20, 99), (920, 999)]:
        each = (stamps[last] - stamps[first]) / (last - first) * 1e3
        row(
            f"Candidates {first + 1} to {last + 1}",
            f"{each:.0f} ms each; a prompt of {prompts[last].stat().st_size} bytes",
        )
    more = ["--provider", "manual", "--max-iterations", "1001"]
    start = time.time()
    whole = bench.run("resume", str(bench.run_dir), *more, code=75)
    going = next((bench.run_dir / "pending").iterdir()).stat().st_mtime - start
    row(
        "Resuming those 1,000",
        f"{going:.2f} s to the next prompt, and {whole:.2f} s to redraw the reports and exit",
    )


def record(bench: Bench) -> None:
    bench.gemm([2048])
    bench.run("tune", "--workload", "w", str(HERE / "wide_gemm.cu"), "--tune-seconds", "3600")
    lines = (bench.run_dir / "sweep.csv").read_text().replace("case_0_ms", "ms").splitlines()
    Path("wide_gemm.csv").write_text("".join(line.rsplit(",", 1)[0] + "\n" for line in lines))
    row("wide_gemm.cu", f"{len(lines) - 1} configurations in {bench.history()[0]['tuning']['seconds']:.0f} s")


def main(kopt: str, names: list[str]) -> None:
    measurements = {each.__name__: each for each in (large, tuning, candidate, long, record)}
    findings = json.loads(subprocess.run([kopt, "doctor", "--json"], capture_output=True).stdout)
    print(f"GPU {findings[1]['detail']}; {os.cpu_count()} cores\n\n| What | Measured |\n|---|---|")
    for name in names or list(measurements)[:-1]:
        with tempfile.TemporaryDirectory() as folder:
            measurements[name](Bench(kopt, Path(folder)))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(os.path.abspath(shutil.which(sys.argv[1]) or sys.argv[1]), sys.argv[2:])
