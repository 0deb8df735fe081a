"""kopt's way from a Triton file to a card, on a stand-in driver. It logs launches, and runs no device code."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent / "stand_in"
CONFIG = {
    "description": "Copies x to y.",
    "signature": "void copy(const float* x, float* y, int n)",
    "reference": "reference.cu",
    "input_cases": "input_cases.json",
}
REFERENCE = """// kopt: launch copy_plainly<<<ceil_div(n, 128), 128>>>(x, y, n)
extern "C" __global__ void copy_plainly(const float* x, float* y, int n) {
    const int i = blockIdx.x * 128 + threadIdx.x;
    if (i < n) y[i] = x[i];
}
"""
KERNEL = """# kopt: launch copy_tiles<<<ceil_div(n, 1024)>>>(x, y, n, 1024)
import triton
import triton.language as tl

@triton.jit
def copy_tiles(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, mask=i < n), mask=i < n)
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-in")
    build = "g++ -std=c++20 -shared -fPIC -Wl,-soname,libcuda.so.1 -o libcuda.so.1".split()
    subprocess.run([*build, HERE / "driver.cpp"], cwd=folder, check=True)
    (folder / "libcuda.so").symlink_to("libcuda.so.1")
    return folder


class Card:
    def __init__(self, shared, folder):
        self.folder, self.log = folder, folder / "launches"
        for name in ("tmp", "w"):
            (folder / name).mkdir()
        self.env = {name: os.environ[name] for name in ("PATH", "KOPT_CUDA_HOME")} | {
            "HOME": str(folder),
            "TMPDIR": str(folder / "tmp"),
            "KOPT_CACHE_DIR": str(shared / "cache"),
            "KOPT_LOCK_DIR": str(folder),
            "LD_LIBRARY_PATH": str(shared),
            "TRITON_LIBCUDA_PATH": str(shared),
            "TRITON_CACHE_DIR": str(shared / "triton"),
            "PYTHONDONTWRITEBYTECODE": "1",
            "CUDA_STAND_IN_ARCH": "90",
            "CUDA_STAND_IN_LOG": str(self.log),
        }
        self.write("w/reference.cu", REFERENCE)
        self.write("w/config.json", json.dumps({"workload": CONFIG}))
        self.write("k.py", KERNEL)
        self.cases()

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def cases(self, align=16, **more):
        tensors = {"x": {"shape": ["n"], "align": align}, "y": {"shape": ["n"]}}
        cases = {"tensors": tensors, "cases": [{"scalars": {"n": 4096}}], **more}
        self.write("w/input_cases.json", json.dumps(cases))

    def run(self, words, code=0):
        self.log.write_text("")
        done = subprocess.run(words, cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return json.loads(done.stdout) if "--json" in words and done.stdout else done.stdout + done.stderr

    def kopt(self, line, code=0, python=sys.executable):
        return self.run(
            [os.environ["KOPT_BIN"], *line.split(), *(["--python", python] if python else [])], code
        )

    def launches(self, delayed=False):
        found = [json.loads(line) for line in self.log.read_text().splitlines()]
        return [
            each for each in found if each["name"] != "copy_plainly" and (delayed or not each["schedule"])
        ]


@pytest.fixture
def card(shared, tmp_path):
    return Card(shared, tmp_path)


@pytest.mark.releases
@pytest.mark.parametrize("arch", ["80", "90"])
def test_the_code_and_every_byte_of_a_launch_are_those_of_tritons_own_jit(card, arch):
    card.env["CUDA_STAND_IN_ARCH"] = arch
    scratch_bytes = card.run([sys.executable, "-W", "ignore", HERE / "by_triton.py"]).split()
    theirs = card.launches()
    result = card.kopt(f"eval --workload w {HERE / 'kernels.py'} --json")
    ours = [each | {"name": each["name"].partition("__")[0]} for each in card.launches()]
    assert len(theirs) == (5 if arch == "90" else 4) and ours[: len(theirs)] == theirs
    assert len(card.launches(delayed=True)) > len(ours)
    hidden = [each["bytes"] for each in result["cases"][0]["plan"]["scratch"][1:]]
    assert hidden == [-(-int(size) // 256) * 256 for size in scratch_bytes] and len(hidden) == (arch == "90")


def test_each_shape_gets_the_hints_that_hold_for_it_and_the_race_probe_its_delays(card):
    card.cases(ranges={"n": {"min": 1, "max": 5000}})
    result = card.kopt("eval --workload w k.py --json")
    codes = {True: set(), False: set()}
    for launch in card.launches():
        codes[launch["parameters"][2][0] % 16 == 0].add(launch["code"])
    assert codes[True] and codes[False] and not codes[True] & codes[False]
    assert result["cases"][0]["resources"]["copy_tiles"]["code"]["widest_load_bytes"] == 16
    assert {launch["schedule"] for launch in card.launches(delayed=True)} == {0, 1, 2, 3, 4}
    races = next(check for check in result["checks"] if check["check"] == "racecheck")
    assert "runs with blocks and warps delayed" in races["note"]
    assert not list((card.folder / "tmp").iterdir())


def test_a_tensor_that_may_be_misaligned_gets_no_hint(card):
    card.cases(align=4)
    result = card.kopt("eval --workload w k.py --json")
    assert result["cases"][0]["resources"]["copy_tiles"]["code"]["widest_load_bytes"] == 4


def test_a_worker_command_compiles_with_its_own_python_and_within_the_users_limits(card):
    card.write("worker", f'#!/bin/sh\nPATH={Path(sys.executable).parent}:$PATH exec "$KOPT" worker\n')
    (card.folder / "worker").chmod(0o755)
    card.env["KOPT"] = os.environ["KOPT_BIN"]
    card.write("k.py", KERNEL.replace("tl.load(x + i, mask=i < n)", "tl.sum(tl.load(x + i, mask=i < n))"))
    line = "eval --workload w k.py --worker-command ./worker"
    assert (
        card.kopt(f"{line} --json", python=None)["cases"][0]["plan"]["launches"][0]["shared_memory_bytes"]
        == 16
    )
    assert "needs 16 bytes of shared memory" in card.kopt(f"{line} --max-shared-bytes 8", code=1, python=None)


def test_a_file_is_tuned_against_a_triton_baseline_and_verified(card):
    card.write("base.py", KERNEL.replace("1024", "512"))
    summary = card.kopt("tune --workload w k.py --baseline base.py --tune-seconds 60 --json")
    run = card.folder / "results" / "run-001"
    # The stand-in's times favour 8 warps, by a factor of 2.
    assert "# kopt: pick NUM_WARPS = 8\n" in (run / "best.py").read_text()
    assert summary["speedup_vs_vendor"] == pytest.approx(2, rel=0.01)
    assert card.kopt(f"verify {run} --json")["passed"]
    assert {launch["block"][0] for launch in card.launches()} >= {256}

    # Someone else's run may not choose the program that compiles its kernels.
    card.env["HOME"] = str(card.folder / "tmp")
    assert f"--python {sys.executable}" in card.kopt(f"resume {run}", code=2, python=None)


ASM = """tl.inline_asm_elementwise("{ %s }", "=r,r", [i], tl.int32, False, 1)\n    tl.store"""
BIG = """tiles = tl.make_tensor_descriptor(y, [n, 256], [256, 1], [256, 256])
    tiles.store([0, 0], tl.zeros((256, 256), tl.float32))
    tl.store"""


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("    i =", "    open('touched', 'w')\n    i =", "kernel.py, line 7: `open` is not defined"),
        ("n, 1024)\n", "n, 1000)\n", "kernel.py, line 7: arange's range must be a power of 2"),
        ("n, 1024)\n", "n)\n", "takes 4 arguments, but the launch line gives 3"),
        (")>>>", "), 128>>>", "takes only a grid"),
        (
            "tl.store",
            ASM % ".global .u32 calls; atom.global.add.u32 $0, [calls], 1;",
            "no state survives a call",
        ),
        ("tl.store", ASM % "frob.u32 $0, $1;", "frob"),
        ("tl.store", BIG, "bytes of shared memory, and a block can have 232448"),
    ],
    ids=["host", "front-end", "arguments", "block", "state", "ptxas", "shared"],
)
def test_a_fault_is_a_compile_error_that_names_its_cause(card, old, new, words):
    card.write("k.py", KERNEL.replace(old, new))
    said = card.kopt("eval --workload w k.py", code=1)
    assert words in said and not card.launches() and not (card.folder / "touched").exists()


@pytest.mark.releases
def test_the_doctor_compiles_a_kernel(card):
    found = next(each for each in card.kopt("doctor --json") if each["name"] == "Triton")
    assert found["ok"] and found["detail"].startswith("Triton 3.")


@pytest.mark.parametrize(
    ("package", "words"),
    [
        (None, "has no Triton"),
        ("__version__ = '3.4.0'", "has Triton 3.4.0, and kopt knows only 3.6"),
        ("__version__ = '3.60.0'", "has Triton 3.60.0"),
        ("__version__ = '3.6.0'\nopen(SECRET)", "PermissionError"),
    ],
    ids=["none", "old", "new", "confined"],
)
def test_a_python_that_will_not_do_is_refused_and_cuda_needs_none(card, package, words):
    card.write("python", f'#!/bin/sh\nPYTHONPATH={card.folder}/site exec {sys.executable} -S "$@"\n')
    (card.folder / "python").chmod(0o755)
    if package:
        (card.folder / "site" / "triton").mkdir(parents=True)
        card.write("site/triton/__init__.py", package.replace("SECRET", repr(str(card.folder / "k.py"))))
    assert words in card.kopt("eval --workload w k.py", code=2, python="./python")
    found = next(each for each in card.kopt("doctor --json", python="./python") if each["name"] == "Triton")
    assert not found["ok"] and words in found["detail"] and "--python" in found["fix"]
    card.kopt("eval --workload w w/reference.cu", python="./python")
