"""Runs in Triton and in both languages, on the emulator, with scripted replies."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import triton

ROOT = Path(__file__).parents[2]
BINARY = os.environ.get("KOPT_BIN", str(ROOT / "target/debug/kopt"))
TRITON = """\
# kopt: launch scale<<<rows>>>(x, y, a, cols, 512)
import triton
import triton.language as tl


@triton.jit
def scale(x, y, a, cols, BLOCK: tl.constexpr):
    at = tl.program_id(0) * cols + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < cols
    tl.store(y + at, a * tl.load(x + at, inside), inside)
"""
BY_COLUMNS = """\
# kopt: launch scale<<<1>>>(x, y, a, rows, cols)
import triton
import triton.language as tl


@triton.jit
def scale(x, y, a, rows, cols):
    row = tl.arange(0, 256)
    for col in range(cols):
        tl.store(y + row * cols + col, a * tl.load(x + row * cols + col, row < rows), row < rows)
"""
CUDA = """\
// kopt: launch scale<<<rows, cols>>>(x, y, a)
__global__ void scale(const float* x, float* y, float a) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = a * x[i];
}
"""
OWN = """\
import torch
import triton
import triton.language as tl

open("ran", "w")


@triton.autotune([triton.Config({"BLOCK": 512}, num_warps=8), triton.Config({"BLOCK": 1024})], key=["cols"])
@triton.heuristics({"WHOLE": lambda args: args["cols"] == args["BLOCK"]})
@triton.jit
def scale(x, y, a, cols, BLOCK: tl.constexpr, WHOLE: tl.constexpr, SIGN: tl.constexpr):
    at = tl.program_id(0) * cols + tl.arange(0, BLOCK)
    tl.static_assert(WHOLE is True or WHOLE is False)
    inside = (tl.arange(0, BLOCK) < cols) | WHOLE
    if SIGN == "plus":
        tl.store(y + at, a * tl.load(x + at, inside), inside)


@triton.jit
def unused(x):
    tl.store(x, 0)


def launch(x, a):
    y = torch.empty_like(x)
    scale[(len(x),)](x, y, a, x.shape[1], SIGN="plus")
    return y
"""
PLAN = "# kopt: launch scale<<<rows>>>(x, y, a, cols, BLOCK, cols == BLOCK, 1)\n"
CUDA_WORDS = r"kopt\.cuh|NVRTC|__global__ void \w+\([^)]*\) *\{|threadIdx|wgmma|mma\.sync|ldmatrix|fmaxf|shuffle|// kopt|, BLOCK>>>|, 256>>>|warp-level|stage in shared"
COMPILER = f"Triton {triton.__version__}"
FLAGS = f"--device cpu --seed 1 --python {sys.executable}"


class Folder:
    """It has the workload `w`."""

    def __init__(self, path, cache):
        self.path, self.run = path, path / "results/run-001"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(path), "KOPT_CACHE_DIR": str(cache)}
        shutil.copytree(ROOT / "tests/fixtures/scale", path / "w")

    def kopt(self, line, code=0, flags=FLAGS, **more):
        command = [BINARY, *f"{line} {flags}".split()]
        done = subprocess.run(command, cwd=self.path, env=self.env, capture_output=True, text=True, **more)
        assert done.returncode == code, done.stdout + done.stderr
        return json.loads(done.stdout) if "--json" in line else done.stdout + done.stderr

    def model(self, *replies):
        """The flag for a model that gives these replies in turn."""
        for number, reply in enumerate(replies):
            is_code = "kopt:" in reply and "SEARCH" not in reply
            (self.path / f"reply-{number}").write_text(f"```\n{reply}```" if is_code else reply)
        script = self.path / "model"
        script.write_text(
            f'#!/bin/sh\ncd {self.path}; next=$(ls reply-* | head -1); cat "$next"; rm "$next"\n'
        )
        script.chmod(0o755)
        return f"--model-command {script}"

    def prompts(self):
        return [file.read_text() for file in sorted(self.run.glob("calls/*.prompt.md"))]

    def best(self):
        return [file.name for file in self.run.glob("best.*")]


@pytest.fixture
def here(tmp_path, tmp_path_factory):
    return Folder(tmp_path, tmp_path_factory.getbasetemp() / "cache")


def test_a_search_in_triton_is_stored_resumed_and_verified(here):
    edit = "<<<<<<< SEARCH\n}\n=======\n}\n>>>>>>> REPLACE"
    summary = here.kopt(
        f"--workload w --language triton --max-iterations 1 --json {here.model(CUDA, edit, BY_COLUMNS)}"
    )
    first, in_cuda, edited = here.prompts()
    assert "yours must be in Triton" in first and "is in CUDA, and it must be in Triton" in in_cuda
    assert "edits cannot change a kernel's language" in edited
    assert here.best() == ["best.cu"] and "candidate-1.py" in summary["warnings"][-1]

    summary = here.kopt(f"resume {here.run} --max-iterations 2 --json {here.model(TRITON)}")
    assert "Make a tile's last axis the contiguous one" in here.prompts()[-1]
    assert here.best() == ["best.py"] and summary["kernel_source_path"] == str(here.run / "best.py")
    assert (here.run / "best.py").read_text() == TRITON
    config = json.loads((here.run / "config.json").read_text())
    assert (config["optimizer"]["language"], config["workload"]["initial_kernel"]) == ("triton", "best.py")
    report = (here.run / "report.html").read_text()
    assert 'href="best.py"' in report and COMPILER in report and summary["compiler"] == COMPILER

    (here.run / "best.cu").write_text("a file of the user's")
    assert here.kopt(f"verify {here.run} --json")["passed"]


def test_any_tries_both_though_the_model_stops_in_one(here):
    summary = here.kopt(
        f"--workload w --language any --json {here.model('Stop: done', TRITON, 'Stop: done')}"
    )
    assert [re.match(r"You are an expert (\w+)", each)[1] for each in here.prompts()] == [
        "CUDA",
        "Triton",
        "Triton",
    ]
    assert (summary["termination"], here.best()) == ("agent_stop", ["best.py"])


def test_a_faster_cuda_kernel_takes_the_place_of_best_py(here):
    (here.path / "slow.py").write_text(BY_COLUMNS)
    here.kopt("--workload w --initial-kernel slow.py --provider none")
    assert here.best() == ["best.py"]
    summary = here.kopt(f"resume {here.run} --language any --max-iterations 1 --json {here.model(CUDA)}")
    assert here.best() == ["best.cu"] and summary["kernel_source_path"].endswith("best.cu")
    assert summary["compiler"] == "the host's C++ compiler"
    assert 'Candidate 0, in Triton, "' in here.prompts()[0]


@pytest.mark.parametrize("workload, example", [("softmax", "def long_rows"), ("linear-bf16", "def gemm")])
def test_a_built_in_starts_from_the_models_kernel_and_its_prompt_has_no_cuda(here, workload, example):
    here.kopt(f"--workload {workload} --language triton --provider manual", code=75)
    [prompt] = here.prompts()
    assert example in prompt and "There is no kernel yet" in prompt and "### Pipelines" in prompt
    assert re.findall(CUDA_WORDS, re.sub(r"(?s)```cuda.*?```", "", prompt)) == []


def test_no_section_of_the_guide_speaks_of_cuda():
    for file in (ROOT / "harness/lang/triton").glob("*/*.md"):
        assert re.findall(CUDA_WORDS + "|```cuda", file.read_text()) == [], file


@pytest.mark.parametrize("asked", ["--language triton", "--language any", "--initial-kernel own.py"])
def test_a_missing_triton_is_refused_before_any_call(here, asked):
    (here.path / "own.py").write_text(OWN)
    (here.path / "bare").write_text(f'#!/bin/sh\nexec {os.path.realpath(sys.executable)} -S "$@"\n')
    (here.path / "bare").chmod(0o755)
    flags = f"--device cpu --python {here.path}/bare"
    assert "has no Triton" in here.kopt(f"--workload w {asked} {here.model(TRITON)}", code=2, flags=flags)
    assert (here.path / "reply-0").exists() and not here.run.exists()


def test_a_users_own_file_is_the_reference_the_start_and_the_baseline(here):
    (here.path / "own.py").write_bytes(OWN.replace("\n", "\r\n").encode("utf-8-sig"))
    here.kopt(f"--workload w --source own.py --max-iterations 1 {here.model(PLAN, 'Stop: done')}")
    draft, search = here.prompts()
    assert "# host:     scale[(len(x),)]" in draft and "# own: tune BLOCK = 512, 1024" in draft
    assert search.startswith("You are an expert Triton engineer")
    best = (here.run / "best.py").read_text()
    assert best.startswith("# kopt: tune BLOCK = 512, 1024\n# kopt: tune NUM_WARPS = 8, 4\n") and PLAN in best
    assert not re.search("unused|host|torch", best) and not (here.path / "ran").exists()
    assert [(here.run / name).read_text() for name in ("reference.py", "baseline.py")] == [best, best]
    assert here.kopt(f"verify {here.run} --json")["passed"]


def test_eval_and_a_batch_take_a_file_with_its_launcher_and_a_plan(here):
    (here.path / "own.py").write_text(PLAN + OWN)
    result = here.kopt("eval --workload w own.py --baseline own.py --json")
    assert (result["verdict"], result["compiler"]) == ("correct", COMPILER)
    (here.path / "list.jsonl").write_text('{"name": "own", "workload": "w", "initial_kernel": "own.py"}')
    here.kopt("batch list.jsonl --provider none --language any")
    [run] = here.path.glob("results/*/own/run-001")
    assert (run / "best.py").exists() and '"language": "any"' in (run / "config.json").read_text()


def test_a_batch_notices_a_change_in_what_its_triton_file_imports(here):
    (here.path / "signs.py").write_text('import triton.language as tl\nPLUS = tl.constexpr("plus")\n')
    own = PLAN.replace(", 1)", ")") + OWN.replace("SIGN: tl.constexpr", "SIGN: tl.constexpr = PLUS").replace(
        '== "plus"', "== PLUS"
    )
    (here.path / "own.py").write_text(own.replace("import torch", "import torch\nfrom signs import PLUS"))
    (here.path / "list.jsonl").write_text('{"name": "own", "workload": "w", "baseline": "own.py"}')
    for _ in range(2):
        here.kopt("batch list.jsonl --provider none")
    (here.path / "signs.py").write_text('import triton.language as tl\nPLUS = tl.constexpr("minus")\n')
    assert "has changed" in here.kopt("batch list.jsonl --provider none", code=1)


def test_the_python_of_someone_elses_run_is_not_started(here):
    here.kopt("--workload w --provider none")
    here.env["HOME"] = str(here.path / "another")
    assert f"--python {sys.executable}" in here.kopt(f"resume {here.run} --language triton", code=2, flags="")


def test_a_workloads_kernel_file_is_never_run_as_pytorch_code(here):
    text = TRITON.replace("    at =", '    """\nimport torch\n"""\n    at =') + "open('ran', 'w')\n"
    (here.path / "w/reference.cu").write_text(text)
    assert "reads as PyTorch's" in here.kopt("--workload w --provider none", code=2, flags="--device cpu")
    assert not (here.path / "ran").exists()


def test_an_agent_is_briefed_on_triton_and_sends_it(here):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([BINARY, "mcp", *FLAGS.split()], cwd=here.path, env=here.env, **pipes) as server:

        def send(method, **fields):
            print(json.dumps({"jsonrpc": "2.0", "method": method, **fields}), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())["result"] if "id" in fields else None

        def call(tool, **arguments):
            return send("tools/call", id=1, params={"name": tool, "arguments": arguments})[
                "structuredContent"
            ]

        client = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "t", "version": "1"},
        }
        send("initialize", id=0, params=client)
        send("notifications/initialized")
        opened = call("open_workload", workload="w", language="triton")
        assert "@triton.jit" in opened["briefing"] and "kopt.cuh" not in opened["briefing"]
        assert "tl.dot" in call("guide", section="products")["text"]
        assert "kopt::products" in call("guide", section="products", language="cuda")["text"]
        assert call("evaluate", source=TRITON)["is_best"]
        assert call("best")["summary"]["kernel_source_path"].endswith("best.py")
        both = call("open_workload", workload=opened["run_dir"], language="any")["briefing"]
        assert "# In CUDA" in both and "# In Triton" in both


def test_a_module_of_kernels_is_cut_down_if_it_is_the_users_and_refused_if_a_models(here):
    quoted = '"""Once:\n# kopt: launch scale<<<1>>>(y)\n@triton.jit\n"""\n'
    module = quoted + TRITON.replace("import triton\n", "import torch\nimport triton\nopen('ran', 'w')\n")
    module = module.replace("(x, y, a, cols, BLOCK", "(x: torch.Tensor, y, a, cols, BLOCK")
    (here.path / "own.py").write_text(module.replace("    at =", f"    {quoted}    at ="))
    assert here.kopt("eval --workload w own.py --json")["verdict"] == "correct"

    lazy = "from __future__ import annotations\n" + TRITON
    here.kopt(f"--workload w --language triton --max-iterations 1 {here.model(module, lazy)}")
    assert "`torch` cannot be imported" in here.prompts()[1] and not (here.path / "ran").exists()
    assert (here.run / "best.py").read_text() == lazy


def test_a_launch_line_must_give_what_a_decorator_sets(here):
    own = TRITON.replace("@triton.jit", '@triton.heuristics({"BLOCK": lambda args: 512})\n@triton.jit')
    (here.path / "own.py").write_text(own.replace(", 512)", ")").replace("constexpr", "constexpr = 1"))
    assert "line 6 of own.py sets `BLOCK`" in here.kopt("eval --workload w own.py", code=2)


@pytest.mark.parametrize("files", ["k.py", "w/reference.cu --baseline k.py"])
def test_eval_with_no_python_is_a_usage_error(here, files):
    (here.path / "k.py").write_text(TRITON)
    said = here.kopt(f"eval --workload w {files}", code=2, flags="--device cpu --python ./absent")
    assert "give --python the path" in said and "pip install" not in said


def test_a_resume_says_that_a_pending_prompt_keeps_its_language(here):
    here.kopt("--workload w --provider manual", code=75)
    assert "still asks for CUDA" in here.kopt(f"resume {here.run} --language triton", code=75)


def test_false_and_none_from_a_decorator_reach_a_drafted_reference_as_they_are(here):
    decorators = (
        '@triton.autotune([triton.Config({"NEG": False, "BIAS": None})], key=[])\n'
        '@triton.heuristics({"SOME": lambda args: args["cols"] > 0})\n@triton.jit'
    )
    flags = "NEG: tl.constexpr = True, BIAS: tl.constexpr = 1, SOME: tl.constexpr = 0):\n"
    test = "    if NEG is not False or (BIAS is not None or SOME is not True):\n        a = -a\n"
    own = TRITON.split("\n", 1)[1].replace("@triton.jit", decorators).replace("):\n", f", {flags}{test}")
    (here.path / "own.py").write_text(own)
    short, whole = (
        f"# kopt: launch scale<<<rows>>>(x, y, a, cols, 512{more})\n"
        for more in ("", ", NEG, None, cols > 0")
    )
    here.kopt(f"--workload w --source own.py --max-iterations 1 {here.model(short, whole, 'Stop: done')}")
    assert "takes 8 arguments, but the launch line gives 5" in here.prompts()[1]
    assert here.kopt(f"eval --workload w {here.run}/reference.py --json")["verdict"] == "correct"
