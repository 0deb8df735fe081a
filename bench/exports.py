#!/usr/bin/env python3
"""Optimizes workloads with no model, exports each winner, and runs each export's own test. Needs a GPU.

`cpp` needs nvcc, `torch` needs PyTorch in this interpreter, and `rust` needs cargo.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

TARGETS = ["cpp", "rust", "torch"]
REAL = Path(__file__).resolve().parent.parent / "examples" / "real"
# Scratch and two launches; tuning and tensor maps; then a struct, strides, a `prepare` launch, a set-up
# kernel, and a canonical form with a valid length.
KERNELS = {
    "project": "warp_per_row",
    "strided": "pairs",
    "gemv-4bit": "repacked",
    "spmv": "lanes_per_row",
    "top-k": "unordered",
}
WORKLOADS = ["reduce", "gemm-bf16", *KERNELS]


def answer(command: list[str], field: str) -> str:
    done = subprocess.run([*command, "--json"], stdout=subprocess.PIPE, check=True)
    return str(json.loads(done.stdout)[field])


def optimize(kopt: str, name: str, results: str, flags: list[str]) -> str:
    source = ["--workload", name]
    if name in KERNELS:
        source = [f"--workload={REAL / name}", f"--initial-kernel={REAL / name}/accept/{KERNELS[name]}.cu"]
    return answer([kopt, *source, "--provider", "none", "--results-dir", results, *flags], "run_dir")


def passes(folder: Path, target: str) -> bool:
    """Follows the export's README, but installs nothing."""
    script = f"{shlex.quote(sys.executable)} test/check.py"
    if target != "torch":
        script = re.findall(r"```sh\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[0]
    return subprocess.run(["sh", "-ec", script], cwd=folder).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to kopt.", allow_abbrev=False
    )
    parser.add_argument("kopt")
    parser.add_argument("--to", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--workloads", nargs="+", default=WORKLOADS)
    args, flags = parser.parse_known_args()
    failed = []
    with tempfile.TemporaryDirectory() as results:
        for name in args.workloads:
            run = optimize(args.kopt, name, results, flags)
            for target in args.to:
                print(f"\n{name}, {target}", flush=True)
                if not passes(Path(answer([args.kopt, "export", run, "--to", target], "folder")), target):
                    failed.append(f"{name} ({target})")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
