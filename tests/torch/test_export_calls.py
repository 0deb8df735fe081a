"""Runs exports with strides, a struct and a `prepare` launch on a stand-in driver, which runs them on the host."""

import ctypes
import importlib
import os
import shutil
import sys
from types import SimpleNamespace

import pytest
import torch
from conftest import shell


@pytest.fixture
def export(kopt, root, tmp_path):
    shutil.copytree(root / "tests" / "torch" / "host_driver", tmp_path / "w")
    kopt("--workload w --device cpu --provider none")
    headers = f"{os.environ['KOPT_CUDA_HOME']}/nvidia/cu13/include"
    shell(f"g++ -std=c++20 -shared -fPIC -I {headers} w/driver.cpp -o libcuda.so", tmp_path)
    return lambda target: tmp_path / kopt(f"export results/run-001 --to {target} --name op --json")["folder"]


@pytest.fixture
def package(export, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(export("torch"))
    package = importlib.import_module("kopt_op")
    monkeypatch.setattr(package._driver, "library", lambda: ctypes.CDLL(tmp_path / "libcuda.so"))
    monkeypatch.setattr(torch.Tensor, "is_cuda", property(lambda tensor: True))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=0))
    yield package
    del sys.modules["kopt_op"], sys.modules["kopt_op._driver"]


def test_a_library_that_is_no_whole_driver_counts_as_none(export, root, tmp_path):
    binary = os.environ.get("KOPT_BIN", root / "target" / "debug" / "kopt")
    said = shell(
        f"{binary} eval --workload w w/initial.cu 2>&1; echo exit $?",
        tmp_path,
        LD_LIBRARY_PATH=str(tmp_path),
        HOME=str(tmp_path),
    )
    assert "has no NVIDIA driver" in said and "exit 2" in said


def launched(text):
    return [line.split()[1] for line in text.splitlines() if line.startswith("launched")]


def test_the_operator_takes_views_and_prepares_once(package, tmp_path, capfd):
    whole, order, w = torch.randn(9, 50), torch.randperm(9).int(), torch.randn(20)
    x = whole[:, 1:21]

    def check(function, x, least=0.25):
        y = function(x, order, w, least, 50)
        assert y.stride() == (23, 1) and torch.equal(y, (2 * w * x[order]).clamp(min=least))

    assert package._usable(x, 4, (50, 1)), "this view needs no copy"
    for each in (x, x.contiguous(), x.t().contiguous().t()):
        check(package.op, each)
    assert launched(capfd.readouterr().err) == ["twice", "gather"] * 3

    prepared = package.op_prepare(x, order, w, 0.25, 50)
    check(prepared, whole[:, 30:], -1.0)
    check(torch.compile(prepared, backend="aot_eager", fullgraph=True), x)
    assert launched(capfd.readouterr().err) == ["twice", "gather", "gather"]
    with pytest.raises(ValueError, match="prepared for other sizes"):
        prepared(x, order, w, 0.25, 51)
    with pytest.raises(ValueError, match="prepared for other sizes"):
        torch.ops.kopt_op.op(x, order, w, 0.25, 50, torch.zeros(8, dtype=torch.uint8))
    empty = (x[:0], order[:0], w, 0.25, 50)
    assert package.op_prepare(*empty)(*empty).shape == (0, 20)
    compile((tmp_path / "results/run-001/export/torch/test/check.py").read_text(), "check.py", "exec")


def test_the_crate_passes_its_own_test_and_fails_it_with_a_field_astray(export, root, tmp_path):
    folder = export("rust")
    variables = {
        "CARGO_TARGET_DIR": str(root / "target/ci/export"),
        "RUSTFLAGS": "-D warnings",
        "LD_LIBRARY_PATH": str(tmp_path),
    }
    said = shell("cargo test --test check -- --nocapture 2>&1", folder, **variables)
    assert launched(said) == ["twice", "gather", "plain"] * 2

    source = (folder / "src" / "lib.rs").read_text()
    (folder / "src" / "lib.rs").write_text(
        source.replace("(16, 8, Argument::Scalar", "(16, 4, Argument::Scalar")
    )
    assert "and wanted" in shell("! cargo test --test check 2>&1", folder, **variables)


def test_nvcc_takes_the_same_arguments(export):
    home, folder = f"{os.environ['KOPT_CUDA_HOME']}/nvidia/cu13", export("cpp")
    shell(f"{home}/bin/nvcc -std=c++17 -arch=sm_80 -Werror all-warnings -c op.cu", folder)
    assert "std::make_tuple(), nullptr" in (folder / "op.cu").read_text()
