"""Scripted runs for the pages to show. No model wrote these replies, and no card measured these times."""

import copy
import hashlib
import json
import random

MARKUP = '</pre><script>alert(1)</script><img src="missing.png" onerror="alert(2)">'
KERNEL = """// kopt: launch scale<<<ceil_div(rows * cols, 128), 128>>>(x, y, a, rows, cols)
// %s
__global__ void scale(const float* x, float* y, float a, int rows, int cols) {
    const int i = blockIdx.x * 128 + threadIdx.x;
    if (i < rows * cols) y[i] = %s;
}
"""


def write_replies(folder):
    """A wrong kernel, its repair and a stop. Returns the command that gives them in turn."""

    def proposal(change, value):
        kernel = KERNEL % (MARKUP, value)
        return f"Change: {change}\nIdea: Scripted. {MARKUP} {'W' * 200}\n\n```cuda\n{kernel}```\n"

    replies = [
        proposal(f"Scripted: {MARKUP}", "x[i]"),
        proposal("Scripted: coalesce", "a * x[i]"),
        "Stop: scripted",
    ]
    for number, reply in enumerate(replies):
        (folder / f"reply-{number}.md").write_text(reply)
    return 'for reply in reply-*.md; do cat "$reply"; rm "$reply"; break; done'


def lengthen(run, count):
    """Turns a copy of the recorded GPU run into one of `count` candidates, still under way."""
    recorded = [json.loads(line) for line in (run / "journal.jsonl").open()]
    last = {kind: body for event in recorded for kind, body in event.items()}
    events = [{kind: last[kind]} for kind in ("started", "device", "frozen", "gauged")]
    last["started"]["brief"]["description"] = "A scripted run with made-up times"
    lines = (run / "candidate-1.cu").read_text().splitlines()
    chance, best, best_slowdown, seconds = random.Random(1), None, 12.0, 0.0

    for number in range(count):
        source = "\n".join(
            f"{line}  // {number}" if at == 20 + number else line for at, line in enumerate(lines)
        )
        name = hashlib.sha256(source.encode()).hexdigest()
        (run / "blobs" / name).write_text(source)
        parent = best if number < 2 or chance.random() < 0.6 else chance.randrange(max(0, number - 4), number)
        call = number - 1 if number else None
        if number:
            turn = {"iteration": number, "attempt": 0, "parent": parent}
            tokens = {"input_tokens": 9000, "cached_input_tokens": 7000, "output_tokens": 3000}
            usage = last["replied"]["usage"] | tokens
            events.append({"asked": last["asked"] | {"call": call, "topic": {"kernel": turn}}})
            events.append({"replied": last["replied"] | {"call": call, "author": "scripted", "usage": usage}})
        fields = {"candidate": number, "iteration": number, "parent": parent, "call": call, "source": name}
        words = {"change": f"Scripted change {number}", "idea": "Scripted.", "expectation": ""}
        events.append({"proposed": last["proposed"] | fields | words})

        result = copy.deepcopy(last["evaluated"]["result"]) | {"tuned": None}
        evaluation = result["evaluation"]
        slowdown = (
            1 + (best_slowdown - 1) * chance.uniform(0.7, 3) + chance.uniform(0, 0.3) if number else 11.9
        )
        failed = number > 0 and chance.random() < 0.25
        for case in evaluation["cases"]:
            case["latency_ms"] *= slowdown
            for rate in ("gb_per_s", "tflops", "percent_of_ceiling"):
                case["roofline"][rate] /= slowdown
        evaluation["geometric_mean_ms"] *= slowdown
        if failed:
            evaluation |= {"verdict": "wrong", "reason": "a scripted failure", "geometric_mean_ms": None}
        result["promoted"] = not failed and slowdown < best_slowdown
        if result["promoted"]:
            best, best_slowdown = number, slowdown
        seconds += chance.uniform(20, 90)
        stamp = {"unix": 1_700_000_000 + int(seconds), "running": seconds}
        events.append({"evaluated": {"candidate": number, "result": result, "clock_seconds": stamp}})

    (run / "journal.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    (run / "summary.json").write_text(json.dumps({"status": "running"}))


def write_ledger(folder):
    """Of a job that went from 10 ms to 8, of which the card worked 9 and 7."""

    def part(workload, before, after, verdict):
        times = {"before_ms": before, "after_ms": after, "speedup": 2.0, "lead": before / after}
        return {"workload": workload, "modules": [MARKUP], "share": before / 9, "verdict": verdict} | times

    def usage(busy):
        kernels = [{"name": name, "ms": busy / 3} for name in (MARKUP, "scripted_" * 30)]
        return {"busy_ms": busy, "peak_bytes": 1 << 30, "kernels": kernels}

    errors = {"compiled": 4e-3, "patched": 5e-3, "allowed": 8e-3}
    measures = [{"measure": name} | errors for name in ("median", "worst", "rms")]
    ledger = {
        "package": "kopt_patch_scripted",
        "device": "A scripted card",
        "kernels": [
            part("01-linear", 4, 2.5, "kept"),
            part("02-norm-linear3", 1, 0.5, "kept"),
            part("03-attention", 2, 1.9, "changes the output"),
        ],
        "eager_ms": 15,
        "compiled_ms": 10,
        "patched_ms": 8,
        "over_compiled": {"speedup": 1.25, "interval": [1.24, 1.26]},
        "mode": "reduce-overhead",
        "before": usage(9),
        "after": usage(7),
        "against": "float32",
        "accuracy": [
            {"kind": kind, "tensor": MARKUP, "tensors": 3, "measures": measures}
            for kind in ("output", "gradient")
        ],
        "warnings": [f"Scripted: {MARKUP}"],
    }
    folder.mkdir()
    (folder / "ledger.json").write_text(json.dumps(ledger))
