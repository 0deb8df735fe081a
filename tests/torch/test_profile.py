"""Profiling a model's file and a whole program. All times here are the CPU's."""

import json
import re
import sys
import time

import pytest
import torch
from kopt_bridge import launch
from kopt_bridge.recording import kernels, of_file, timeline
from kopt_bridge.recording.sample import Sample
from kopt_bridge.server import respond
from test_jobs import GENERATES

STATEFUL = """import torch
from layers import Block
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = torch.nn.ModuleList([Block(), Block()])
        self.register_buffer("seen", torch.zeros(32))
    def forward(self, x, scale=1.0):
        self.seen += x.sum(0)
        for block in self.blocks:
            x = block(x)
        return {"hidden": x.softmax(-1), "cache": (self.seen, None)}
def get_inputs():
    return [torch.randn(24, 32) * 50]
def get_more_inputs():
    return [{"x": torch.randn(26, 32) * 50}, [torch.randn(40, 32) * 50]]
"""
LAYERS = """import torch
class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.drop = torch.nn.Linear(32, 32), torch.nn.Dropout()
    def forward(self, x):
        return self.drop(self.mix(x).relu())
"""
TRAINS = """import sys, torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(32, 32, bias=False), torch.nn.BatchNorm1d(32), torch.nn.Dropout())
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(5):
    model(torch.randn(24, 32)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
print("trained")
torch.save([model.state_dict(), torch.rand(1)], sys.argv[1])
"""


def with_module(profile, path, stage):
    return [part for part in profile["parts"] if path in part.get("modules", ()) and part["pass"] == stage]


def test_a_model_with_a_dict_a_buffer_and_several_examples_becomes_workloads(kopt, write, tmp_path):
    write("m.py", STATEFUL)
    write("layers.py", LAYERS)
    printed = kopt("profile m.py --python PY --device cpu --top 9")
    assert "blocks.*.mix" in printed and "put in evaluation mode, which `blocks.0.drop`" in printed
    assert f"kopt batch m-workloads --python {sys.executable} --device cpu\n" in printed
    assert re.search(r"-linear-relu +no +blocks", printed) and re.search(r"-softmax +yes ", printed)
    profile = json.loads((tmp_path / "m-workloads/profile.json").read_text())
    [part] = with_module(profile, "blocks.1.mix", "inference")
    assert (profile["format"], part["count"], part["operations"]) == (2, 6, ["addmm", "relu"])
    assert sorted(shape[0] for case in part["sizes"] for shape in case if shape not in ([32], [32, 32])) == [
        24,
        26,
        40,
    ]
    assert 0 < part["floor_ms"] <= part["ms"] <= profile["total_ms"] and profile["best_speedup"] >= 1
    assert min(part["memory"].values()) >= 1 << 30
    config = json.loads((tmp_path / "m-workloads" / part["workload"] / "config.json").read_text())
    assert config["optimizer"]["share"] == pytest.approx(part["share"])

    exec((tmp_path / "m-workloads" / part["workload"] / "reference.py").read_text(), reference := {})
    assert 5 < max(each.std() for each in reference["get_inputs"]()) < 60
    assert "is in use" in kopt("profile m.py --python PY", 2)
    assert "with your rights" in kopt("batch m-workloads --device cpu", 2)
    batch = kopt("batch m-workloads --python PY --device cpu --provider manual --json", 75)
    assert part["workload"] in [
        each["workload"] for each in batch["workloads"] if each["status"] == "waiting"
    ]


@pytest.mark.hooks
def test_both_passes_are_recorded_with_their_modules_times_and_values():
    source = """import torch
def Model(): return torch.nn.Sequential(torch.nn.Linear(32, 64, bias=False))
def get_inputs(): return [torch.randn(24, 32).mul(9).clamp(-7, 7)]
"""
    found = of_file({"source": source, "train": True}, "cpu", "full")
    assert [(each["pass"], each["calls"]) for each in found["graphs"]] == [("forward", 1), ("backward", 1)]
    for stage in ("forward", "backward"):
        [part] = with_module(found, "0", stage)
        assert part["ms"] > 0 and 7 in part["examples"][0]["peaks"]


def test_a_training_program_is_recorded_and_computes_what_it_would_have(kopt, write, tmp_path, root):
    write("train.py", TRAINS)
    profile = kopt("profile --json --top 1 -- PY train.py profiled.pt")
    assert [(each["pass"], each["calls"]) for each in profile["graphs"]] == [("forward", 5), ("backward", 5)]
    assert profile["job"]["command"] == [sys.executable, "train.py", "profiled.pt"]
    for stage in ("forward", "backward"):
        [product] = [part for part in with_module(profile, "0", stage) if "mm" in part["operations"]]
        assert product["count"] == 5 and product["ms"] > 0
    assert profile["job_ms"] > 0 and "warnings" not in profile
    assert len(list((tmp_path / "train-workloads").glob("*/reference.py"))) == 1

    package = str(root / "harness/lang/torch/python")
    startup = (
        f"import sys; sys.path.append({package!r}); from kopt_bridge import launch; launch.compile_models()"
    )
    assert launch.run([sys.executable, str(tmp_path / "train.py"), str(tmp_path / "plain.pt")], startup) == 0
    torch.testing.assert_close(torch.load(tmp_path / "profiled.pt"), torch.load(tmp_path / "plain.pt"))


def test_an_endless_program_that_compiles_itself_is_stopped(kopt, write):
    loop = "f = torch.compile(lambda a, b: a @ b)\nfor n in itertools.count():\n    f(torch.randn(min(20 + n, 99), 8), torch.randn(8, 8))"
    write("serve.py", f"import itertools, torch\n{loop}")
    profile = kopt("profile --json --seconds 2 -- PY serve.py")
    assert "stopped after 2 s" in profile["warnings"][0]
    rows = [case[0][0] for part in profile["parts"] for case in part["sizes"]]
    assert (min(rows), max(rows)) == (20, 99) and len(rows) < 12


def test_generate_gives_the_prompts_graph_and_the_tokens():
    pytest.importorskip("transformers")
    found = of_file({"source": GENERATES}, "cpu", "full")
    assert sum(graph["calls"] for graph in found["graphs"]) == 4 and not found["warnings"]
    assert sum(part["count"] for part in found["parts"] if "lm_head" in part["modules"]) == 4


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("profile", "<MODEL>"),
        ("profile m.py -- PY m.py", "cannot be used with"),
        ("profile --train -- PY m.py", "cannot be used with"),
        ("profile m.py --seconds 5", "cannot be used with"),
        ("profile --python PY -- no-such-program", "cannot start `no-such-program`"),
        ("profile -- pyhton m.py", "cannot start `pyhton`"),
        ("profile -- python3.1.4 m.py", "cannot start `python3.1.4`"),
        ("profile m.py --python PY", "line 2: ZeroDivisionError"),
    ],
)
def test_bad_input_names_its_cause(kopt, write, line, hint):
    write("m.py", "import torch\ndef op(x): return 1 / 0\ndef get_inputs(): return [torch.rand(4)]")
    assert hint in kopt(line, 2)


def test_a_pytorch_without_a_hook_is_refused_and_left_as_it_was(monkeypatch):
    from torch._inductor import compile_fx, scheduler

    before = compile_fx.fx_codegen_and_compile
    monkeypatch.delattr(scheduler.Scheduler, "enter_context")
    job = {"source": "import torch\ndef op(x): return -x\ndef get_inputs(): return [torch.rand(4)]"}
    answer = respond({"command": "profile", "job": job, "gpu": None, "top": 1, "precision": "full"})
    assert "lacks a hook" in answer["failed"] and compile_fx.fx_codegen_and_compile is before


def test_a_kernel_counts_for_the_mark_before_its_launch_however_late_it_runs():
    """A scripted trace, in microseconds."""
    marks = [
        {"cat": "user_annotation", "name": f"kopt mark {number}", "ts": ts}
        for number, ts in [(0, 10), (1, 20)]
    ]
    launches = [{"cat": "cuda_driver", "ts": ts, "args": {"correlation": ts}} for ts in (5, 11, 12, 21)]
    runs = [(5, 30, 100), (11, 200, 1000), (12, 700, 1000), (21, 2000, 4000)]
    work = [
        {"cat": "kernel", "ts": ts, "dur": length, "args": {"correlation": of}} for of, ts, length in runs
    ]
    assert kernels.spans_in(marks + launches + work) == [(0, 2.0), (1, 4.0)]
    assert kernels.busy_ms(marks + launches + work) == 5.6


def test_a_jobs_time_leaves_out_compiling_and_warming_up(monkeypatch):
    """On a scripted clock, in seconds."""
    line, now = timeline.Timeline(), [0.0]
    monkeypatch.setattr(timeline.time, "perf_counter", lambda: now[0])
    forward, backward = (Sample(None, (), torch.device("cpu")) for _ in range(2))
    for slowness in (100, 10, 1, 1, 1, 1):
        for sample, seconds in ((forward, 1), (backward, 3)):
            line.enter(sample)
            now[0] += seconds * slowness
        assert not line.is_traced()
    assert line.totals() == (6 * 4000, None)


@pytest.mark.hooks
def test_a_trace_goes_on_through_a_backward_pass(monkeypatch):
    """The CPU's profiler stands in for the card's, and says that each trace had 10 ms of work."""

    class OnCpu:
        def __init__(self, with_marks):
            self.profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
            self.profiler.start()

        def stop(self):
            self.profiler.stop()
            return [{"cat": "kernel", "ts": 0, "dur": 10_000}]

    line = timeline.Timeline()
    line.card, line.stamp = torch.device("cpu"), time.perf_counter
    monkeypatch.setattr(timeline, "Trace", OnCpu)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda _: None)
    forward, backward = (Sample(None, (), line.card, ms) for ms in (2, 5))
    for _ in range(10):
        line.enter(forward)
        loss = torch.ones(1, requires_grad=True).sum()
        loss.register_hook(lambda _: line.enter(backward))
        loss.backward()
    assert line.totals()[1] == 10 * 10


def test_a_chain_that_is_stored_only_once_attention_asks_for_it_keeps_its_time():
    source = """import torch
def op(q, k): return torch.nn.functional.scaled_dot_product_attention(q.sin(), k, k)
def get_inputs(): return [torch.randn(1, 2, 32, 32), torch.randn(1, 2, 32, 32)]
"""
    parts = of_file({"source": source}, "cpu", "full")["parts"]
    assert len(parts) == 2 and all(part["ms"] > 0 for part in parts)


def test_work_that_recurs_counts_in_a_stretch():
    stretch = timeline.Stretch()
    stretch.spans.extend((0.0, 0.3 if step % 5 == 0 else 0.001) for step in range(200))
    assert stretch.ms() == pytest.approx(60.8, rel=0.05)


def test_a_program_that_is_given_as_a_models_file_does_not_run(kopt, write, tmp_path):
    write("train.py", f"open({str(tmp_path / 'checkpoint')!r}, 'w').close()")
    assert "kopt profile -- python FILE" in kopt("profile train.py --python PY", 2)
    assert not (tmp_path / "checkpoint").exists()


@pytest.mark.hooks
def test_a_result_that_inductor_rewrites_keeps_its_time():
    """It makes one `addmm` of these two, which nothing but the graph's output reads."""
    source = """import torch
def op(a, b, c): return a @ b + c
def get_inputs(): return [torch.randn(256, 256) for _ in range(3)]
"""
    found = of_file({"source": source}, "cpu", "full")
    assert found["parts"][0]["ms"] > 0.5 * found["graphs"][0]["ms"]
