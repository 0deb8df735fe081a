#!/usr/bin/env python3
"""Take whole models from profile to patch, and time them in turns against eager, torch.compile and Liger.

Each job has three steps: profile, batch and time. A step whose result is in FOLDER is skipped, and
`kopt batch` resumes, so the command can be stopped and repeated. Words after `--` go to `kopt batch`, in
place of `--provider none`. Liger takes part in training a Llama, if liger-kernel can be imported.
"""

import argparse
import importlib.util
import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from contest.loading import ROOT
from contest.model_ways import DEVICE, PATCHED, RECOMPUTING, WAYS, Job, race

FILES = [
    ROOT / "bench" / "model_jobs" / f"{name}.py" for name in ("llama_generate", "llama_train", "resnet50")
]
JOBS = {file.stem: file for file in (*FILES, ROOT / "examples" / "models" / "transformer.py")}
STEPS = ("profile", "batch", "time")
# Any more training steps at once would not fit a card.
TRAINING_AT_ONCE = 2
HEADER = """\
Times are by the clock, with the host's in them: the median of the rounds, ± half their range.

| Job | Way | ms | Tokens/s | Kernels, ms (for a token) | GiB allocated, reserved |
|---|---|---|---|---|---|"""

Results = dict[str, dict[str, Any]]


def advance(job: Job, step: str, given: argparse.Namespace, for_batch: list[str]) -> bool:
    """Whether its result is there."""
    name, python = job.file.stem, ["--python", sys.executable]
    workloads, times = given.folder / f"{name}-workloads", given.folder / f"{name}-times.json"
    result = {"profile": workloads / "profile.json", "batch": job.patched / "ledger.json", "time": times}[
        step
    ]
    if result.exists() and not given.again:
        return True
    print(f"{name}: {step}", file=sys.stderr, flush=True)
    if step != "time":
        times.unlink(missing_ok=True)
    if step == "profile":
        # The runs of an earlier profile's parts would be taken for these.
        for folder in (workloads, job.patched.parent):
            shutil.rmtree(folder, ignore_errors=True)
        command = ["profile", job.file, "--out", workloads, *python, *["--train"] * job.trains]
    elif step == "batch":
        command = ["batch", workloads, "--results-dir", given.folder / "results", *python, *for_batch]
    else:
        has_liger = job.trains and "llama" in name and importlib.util.find_spec("liger_kernel")
        ways = [way for way in WAYS if way != "liger" or has_liger]
        ways += list(PATCHED) if (job.patched / "ledger.json").exists() else []
        ways = [way for way in ways if way not in given.without and (job.trains or way != RECOMPUTING)]
        results = race(job, ways, TRAINING_AT_ONCE if job.trains else len(ways))
        times.write_text(json.dumps(results, indent=2) + "\n")
        return True
    subprocess.run([given.kopt, *map(str, command)], stdout=sys.stderr, check=False)
    return bool(result.exists())


def row(name: str, way: str, found: dict[str, Any]) -> str:
    if "fault" in found:
        return f"| {name} | {way} | failed: {found['fault']} | | | |"
    spread, tokens = (max(found["rounds_ms"]) - min(found["rounds_ms"])) / 2, found["tokens"]
    cells = [
        name,
        way,
        f"{found['ms']:.4g} ± {spread:.2g}",
        f"{tokens / found['ms'] * 1e3:.0f}" if tokens else "",
    ]
    if "kernels_ms" in found:
        cells.append(f"{found['kernels_ms'] / (tokens or 1):.4g}")
        cells.append(f"{found['allocated_gib']:.2f}, {found['reserved_gib']:.2f}")
    return f"| {' | '.join(cells)} |"


def lead(results: Results, measure: str) -> tuple[float, str] | None:
    """Of the faster patched way over the fastest other one, with that one's name."""
    times = {way: found[measure] for way, found in results.items() if measure in found}
    ours, theirs = [way for way in times if way in PATCHED], [way for way in times if way not in PATCHED]
    if not (ours and theirs):
        return None
    best = min(theirs, key=lambda way: times[way])
    return times[best] / min(times[way] for way in ours), best


def report(timed: dict[str, Results]) -> None:
    print(
        HEADER,
        *(row(name, *each) for name, results in timed.items() for each in results.items()),
        "",
        sep="\n",
    )
    leads = []
    for name, results in timed.items():
        for measure, words in (("ms", "by the clock"), ("kernels_ms", "in kernels")):
            if found := lead(results, measure):
                print(f"- {name}: patched is {found[0]:.3f}× as fast as {found[1]}, {words}")
                leads += [found[0]] if measure == "ms" else []
        for warning in sorted({text for found in results.values() for text in found.get("warnings", ())}):
            print(f"- {name}: {warning}")
    if leads:
        print(f"- The geometric mean of {len(leads)}, by the clock: {statistics.geometric_mean(leads):.3f}×")
    if DEVICE == "cpu":
        print("- This machine has no GPU.")


def main() -> int:
    words = [*sys.argv[1:], "--"]
    own, for_batch = words[: words.index("--")], words[words.index("--") + 1 : -1]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kopt", metavar="KOPT")
    parser.add_argument("folder", type=lambda text: Path(text).resolve(), metavar="FOLDER")
    jobs = f"of {', '.join(JOBS)}, or models' files; one whose name ends in _train returns a loss"
    parser.add_argument("--jobs", nargs="+", default=list(JOBS), metavar="JOB", help=jobs)
    parser.add_argument("--steps", nargs="*", choices=STEPS, default=STEPS, help="with none, it only prints")
    parser.add_argument("--again", action="store_true", help="take these steps even if they have results")
    parser.add_argument("--without", nargs="+", choices=[*WAYS, *PATCHED], default=[], metavar="WAY")
    given = parser.parse_args(own)
    given.folder.mkdir(parents=True, exist_ok=True)

    timed, status = {}, 0
    for file in (JOBS.get(each) or Path(each).resolve() for each in given.jobs):
        patched = given.folder / "results" / f"{file.stem}-workloads" / "patched"
        job, steps = Job(file, file.stem.endswith("_train"), patched), [s for s in STEPS if s in given.steps]
        if not all(advance(job, step, given, for_batch or ["--provider", "none"]) for step in steps):
            status = 1
        if (times := given.folder / f"{file.stem}-times.json").exists():
            timed[file.stem] = json.loads(times.read_bytes())
    report(timed)
    return status


if __name__ == "__main__":
    sys.exit(main())
