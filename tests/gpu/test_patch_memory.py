"""A patch's memory on a card: `pytest tests/gpu/test_patch_memory.py`. Its kernels and races are scripted."""

import sys
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "tests/torch"), str(ROOT / "harness/lang/torch/python")]

from kopt_bridge.patching import choice  # noqa: E402
from kopt_bridge.server import respond  # noqa: E402
from patches import Package, parts_of  # noqa: E402

MODEL = """import torch
def Model():
    return torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.GELU(), torch.nn.Linear(128, 64), torch.nn.Tanh())
def get_inputs():
    return [torch.randn(128, 64)]
"""


def test_the_kernel_that_raises_the_peak_is_left_out(tmp_path, monkeypatch):
    exec(MODEL, script := {"__name__": __name__})
    found = parts_of(torch.no_grad()(lambda compile: compile(script["Model"]())(*script["get_inputs"]())))
    package = Package(tmp_path, found)
    (small, _), (large, kernel) = package.kernel("erf"), package.kernel("tanh")
    kernel.instead = lambda *given: (given[0].new_empty(1 << 28), kernel.op(*given))[1]
    monkeypatch.setattr(choice, "wins", lambda race: True)
    monkeypatch.setattr("kopt_bridge.patch.faster_mode", lambda plain, notes: plain)

    request = {"command": "patch", "job": {"source": MODEL}, "gpu": 0, "precision": "full"}
    request |= {"folder": str(tmp_path), "package": package.name, "shares": {small: 0.5, large: 0.5}}
    done = respond(request)["done"]
    verdicts = {name: each["verdict"] for name, each in done["tried"].items()}
    assert verdicts == {small: "kept", large: "takes more memory"}, done["warnings"]
    assert done["after"]["peak_bytes"] < 64 << 20
