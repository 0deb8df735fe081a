"""Ranks a job's parts by how far above their floors torch.compile leaves them, and makes workloads."""

import json
from typing import Any

from . import timing
from .recording import of_file, of_program
from .server import explain
from .starts import memory, workload

# Without --top: a patch must gain about this share of the time to be kept, so a part with less is left out.
LEAST_SHARE = 0.005
# Beyond these, only a part that has a kernel to start from, which costs no tokens.
MOST_WORKLOADS = 12
# A batch's parts compile at the same time, which could take all of the usual seconds.
TUNE_SECONDS = 30


def profile(job: dict[str, Any], gpu: int | None, top: int | None, precision: str) -> dict[str, Any]:
    if "command" in job:
        found = of_program(job)
    else:
        found = of_file(job, "cuda" if timing.use_gpu(gpu) else "cpu", precision)
    total = sum(graph["ms"] for graph in found["graphs"])
    parts = sorted(found["parts"], key=lambda part: (part["floor_ms"] - part["ms"], -part["ms"]))
    made = 0
    for part in parts:
        source, examples = part.pop("source"), part.pop("examples")
        part["share"], part["sizes"] = part["ms"] / (total or 1), [each["sizes"] for each in examples]
        has_room = part["ms"] - part["floor_ms"] >= LEAST_SHARE * total or not made
        if examples and (made < top if top else has_room):
            try:
                files = workload(source, part["key"], part["name"], examples)
                needs = memory(files["reference.py"], examples)
            # A part of a form that nothing foresaw must not cost the whole profile.
            except Exception as error:
                reason = explain(error).partition("\n")[0]
                found["warnings"].append(f"`{part['name']}` could not be made a workload: {reason}")
                continue
            has_kernel = any(path.startswith("kernels/") for path in files)
            if not top and made >= MOST_WORKLOADS and not has_kernel:
                continue
            part |= {"has_kernel": has_kernel, "memory": needs}
            config = json.loads(files["config.json"])
            share = min(max(part["share"], 1e-6), 1.0)
            settings = {"share": share, "precision": precision, "tune_seconds": TUNE_SECONDS}
            config["optimizer"] = config.get("optimizer", {}) | settings
            part["files"], made = files | {"config.json": json.dumps(config, indent=2) + "\n"}, made + 1
    return found | {"total_ms": total, "parts": parts}
