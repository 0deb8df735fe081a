"""The exports that hold a Triton winner's cubins, on a stand-in driver that runs the twins in `twins.cu`."""

import os
import re
import runpy
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
from triton_exports import HERE, SCRATCH, any_card, export, exported, kopt, load, random, run_of, same

CUDA = Path(os.environ["KOPT_CUDA_HOME"], "nvidia", "cu13")


@cache
def driver():
    (folder := Path(SCRATCH.name, "twins")).mkdir()
    files = [Path(__file__).with_name("twins.cu"), HERE / "operations" / "tiles" / "reference.cu"]
    return exported.build_driver(folder, "".join(map(Path.read_text, files)))


def shell(line, folder, **variables):
    env = os.environ | {"LD_LIBRARY_PATH": str(driver().parent)} | variables
    done = subprocess.run(line, shell=True, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@cache
def as_triton_launches():
    """The threads and the shared memory of each launch of the workload's cases."""
    with any_card(90) as card:
        for shape, step in [((13, 48), 1), ((1, 20), 7)]:
            load("tiles").fast(random(*shape), 0.5, step)
    # As many as the twins have.
    assert [len(re.findall(r"^\s*\.param .*_param_", each.asm["ptx"], re.M)) for each in card.eager[:2]] == [
        11,
        7,
    ]
    return [
        f"shape {each.name.removesuffix('_entry')} {32 * each.metadata.num_warps} {each.metadata.shared}"
        for each in card.eager
    ]


def shapes(said):
    return re.findall(r"shape \w+ \d+ \d+", said)


def test_cpp_launches_them_as_triton_does():
    folder = export("triton_tiles", "cpp", "--arch=90")
    flags = f"-std=c++17 -w -I {CUDA}/include -I {CUDA}/include/cccl -include {HERE}/host_driver/runtime.h"
    said = shell(f"g++ {flags} -x c++ triton_tiles.cu test/*.cu -o program && ./program", folder)
    assert said.count(": ok") == 2 and shapes(said) == as_triton_launches()
    # A build that was promised a multiple of 16 serves no other size, so there are two.
    text = (folder / "triton_tiles.cu").read_text()
    routes = re.findall(r"if \((.*)\) return \d;", text)
    assert ["modulo(s_cols, 16LL) == 0LL" in each for each in routes] == [True, False]
    assert "def shift_tile(" in (folder / "kernel.py").read_text()
    shell(f"{CUDA}/bin/nvcc -std=c++17 -arch=sm_90a -Werror all-warnings -c triton_tiles.cu", folder)


def test_rust_launches_them_as_triton_does():
    variables = {"CARGO_TARGET_DIR": str(HERE.parents[1] / "target/ci/export"), "RUSTFLAGS": "-D warnings"}
    folder = export("triton_tiles", "rust", "--arch=90")
    said = shell("cargo test --test check -- --nocapture", folder, **variables)
    assert said.count(": ok") >= 2 and shapes(said) == as_triton_launches()


def test_kernelbench_prepares_once_and_launches_them(capfd):
    names = runpy.run_path(export("triton_layer", "kernelbench") / "model_new.py")
    exported.turn_to_host(names["_kopt_package"].__name__, driver)
    model, x = names["ModelNew"](), torch.randn(3, 32)
    for _ in range(2):
        same(model(x), 0.5 * model.fc(x))
    assert [each.split()[1] for each in shapes(capfd.readouterr().err)] == ["halve", "product", "product"]


def test_hf_kernels_holds_the_source():
    folder = export("triton_layer", "hf-kernels")
    assert '"kernel.py"' in (folder / "build" / "torch-cuda" / "metadata.json").read_text()
    assert shell(f"{sys.executable} test/compile.py sm_90", folder).count("compiles for sm_90") >= 2


@pytest.mark.parametrize("target", ["sol-execbench", "flashinfer-bench"])
def test_a_solution_is_refused(target):
    with pytest.raises(
        AssertionError, match="only from CUDA source, and this run's best kernel is in Triton"
    ):
        kopt("export", run_of("triton_tiles"), f"--to={target}", "--name=triton_tiles")


@pytest.mark.skipif("KOPT_TEST_RUNS" in os.environ, reason="an earlier session's home has the record")
def test_only_the_user_who_named_the_runs_python_compiles_with_it(tmp_path):
    def as_user(home):
        binary = os.environ.get("KOPT_BIN", HERE.parents[1] / "target" / "debug" / "kopt")
        words = [binary, "export", run_of("triton_tiles"), "--to=cpp", f"--out={tmp_path}/out"]
        env = {"HOME": home, "PATH": tmp_path, "KOPT_CUDA_HOME": os.environ["KOPT_CUDA_HOME"]}
        return subprocess.run(words, env=env, capture_output=True, text=True)

    assert "give --python the path of an interpreter that has Triton" in as_user(tmp_path).stderr
    assert as_user(SCRATCH.name).returncode == 0
