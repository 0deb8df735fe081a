"""From a model's file to its patch. The kernel runs on the stand-in driver, and its leads are scripted."""

import json
import runpy
import sys
from pathlib import Path

import torch
from exported import turn_to_host

MODEL = """import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(32))
    def forward(self, x):
        return (x * self.weight).sin()
def get_inputs():
    return [torch.randn(64, 32)]
"""
KERNEL = """// kopt: launch op<<<64, 32>>>(x0, x1, out)
extern "C" __global__ void op(const float* x, const float* weight, float* out) {
    out[blockIdx.x * 32 + threadIdx.x] = sinf(x[blockIdx.x * 32 + threadIdx.x] * weight[threadIdx.x]);
}
"""
# An interpreter that patches on the CPU, and takes any race for a win.
PYTHON = """#!{python}
import importlib, os, sys
if not os.path.isdir(sys.argv[1]):
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
sys.path[:0] = [sys.argv[1], {tests!r}]
from kopt_bridge import server
def respond(request, respond=server.respond):
    if request["command"] == "patch":
        import exported, kopt_bridge.patching.choice
        sys.path.append(request["folder"])
        for name in request["shares"]:
            kernel = importlib.import_module(f"{{request['package']}}.kernels.{{name}}")
            exported.turn_to_host(kernel.__name__, lambda: {driver!r})
        kopt_bridge.patching.choice.wins, request["gpu"] = lambda race: True, None
    return respond(request)
server.respond = respond
server.serve()
"""


def as_if_on_a_card(journal):
    events = [
        json.loads(line)
        for line in journal.read_text().replace('"emulated":true', '"emulated":false').splitlines()
    ]
    for found in filter(None, (event.get("concluded") for event in events)):
        for name, speedup in [("reference", 3.0), ("vendor", 2.0)]:
            found[name] = found["best"] | {"lead": {"speedup": speedup, "interval": [speedup] * 2}}
    rates = dict.fromkeys(
        ["launch_ms", "copy_gb_per_s", "float32_tflops", "float64_tflops", "tensor_tflops"], 1
    )
    transfers = [{"upload_ms": 1, "download_ms": 1}]
    events.insert(
        3,
        {
            "gauged": {
                "ceilings": rates,
                "transfers": transfers,
                "vendor_ms": [1],
                "torch": None,
                "warnings": [],
            }
        },
    )
    journal.write_text("".join(json.dumps(event) + "\n" for event in events))


def test_a_batch_leaves_a_package_a_ledger_and_a_page(
    host, kopt, write, tmp_path, capfd, scripted=("scripted.cu", KERNEL)
):
    write("m.py", MODEL)
    write("w/kernel.cu", KERNEL)
    host.build_driver()
    driver = str(host.driver / "libcuda.so")
    python = write(
        "python", PYTHON.format(python=sys.executable, tests=str(Path(__file__).parent), driver=driver)
    )
    python.chmod(0o700)
    (part,) = kopt("profile m.py --python PY --device cpu --json")["parts"]
    file = write(f"m-workloads/{part['workload']}/{scripted[0]}", scripted[1]).with_name("config.json")
    config = json.loads(file.read_text())
    config["workload"]["kernels"] = [scripted[0]]
    file.write_text(json.dumps(config))
    batch = f"batch m-workloads --python {python} --device cpu --provider none"
    assert "not patched, since that needs a GPU" in kopt(batch)

    as_if_on_a_card(tmp_path / "results/m-workloads" / part["workload"] / "run-001/journal.jsonl")
    assert "python -m kopt_patch_m script.py" in kopt(batch)
    folder = tmp_path / "results/m-workloads/patched"
    ledger = json.loads((folder / "ledger.json").read_text())
    (entry,) = ledger["kernels"]
    assert (entry["workload"], entry["speedup"], entry["lead"]) == (part["workload"], 3, 2)
    assert entry["verdict"] == "kept" and entry["after_ms"] > 0
    assert ledger["error"] < 1e-5 < ledger["allowed_error"] and ledger["against"] == "float64"
    assert part["workload"] in (folder / "report.html").read_text()

    exec(MODEL, script := {"__name__": __name__})
    model, x = script["Model"]().eval(), torch.randn(64, 32)
    fast = runpy.run_path(folder / "patched.py")["patched"](model)
    turn_to_host(f"kopt_patch_m.kernels.{entry['name']}", lambda: driver)
    torch.testing.assert_close(fast(x), model(x))
    assert capfd.readouterr().err.count("launched op") == 1
