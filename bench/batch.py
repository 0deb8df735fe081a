#!/usr/bin/env python3
"""Times 32 small workloads at once, and in turn. Each scripted reply takes 2 s and is a new kernel.

usage: bench/batch.py KOPT [FLAGS...]     such as --device cpu
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKLOADS = 32
SCALE = Path(__file__).resolve().parents[1] / "tests" / "fixtures" / "scale"
# The process number makes each kernel new to the compile cache.
MODEL = """sleep 2
cat <<END
\\`\\`\\`cuda
// kopt: launch k$$<<<ceil_div(rows * cols, 128), 128>>>(x, y, a, rows * cols)
__global__ void k$$(const float* x, float* y, float a, int count) {
    const int i = blockIdx.x * 128 + threadIdx.x;
    if (i < count) y[i] = a * x[i];
}
\\`\\`\\`
END
"""


def seconds(kopt: str, folder: Path, jobs: int, flags: list[str]) -> float:
    line = [
        kopt,
        "batch",
        "list.jsonl",
        "--json",
        f"--jobs={jobs}",
        f"--results-dir=results-{jobs}",
        "--no-memory",
    ]
    line += ["--model-command=sh model.sh", "--tune-seconds=0", "--ceiling-percent=0", *flags]
    start = time.monotonic()
    done = subprocess.run(line, cwd=folder, capture_output=True, check=True)
    taken = time.monotonic() - start
    members = json.loads(done.stdout)["workloads"]
    replies = sum(each["iterations"] for each in members)
    print(f"--jobs {jobs}: {taken:.1f} s for {replies} replies, on {members[0]['device']}", flush=True)
    return taken


def main(kopt: str, flags: list[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.sh").write_text(MODEL)
        lines = (json.dumps({"name": f"w{number}", "workload": str(SCALE)}) for number in range(WORKLOADS))
        (folder / "list.jsonl").write_text("\n".join(lines))
        together = seconds(kopt, folder, WORKLOADS, flags)
        print(f"{seconds(kopt, folder, 1, flags) / together:.1f} times sooner")


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).resolve()), sys.argv[2:])
