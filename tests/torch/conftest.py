"""Tests of the PyTorch bridge and of exports. `.ci/torch` installs what they need and runs them."""

import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from exported import build_driver, turn_to_host

ROOT = Path(__file__).resolve().parents[2]
HOST_DRIVER = ROOT / "tests" / "torch" / "host_driver"
sys.path.append(str(ROOT / "harness" / "lang" / "torch" / "python"))


def pytest_configure(config):
    config.addinivalue_line("markers", "hooks: rests on PyTorch's private hooks, so CI runs it on 2.11 too")


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def kopt(tmp_path, tmp_path_factory):
    """Runs kopt in an empty folder, with no keys. `PY` stands for this interpreter."""
    binary = os.environ.get("KOPT_BIN", str(ROOT / "target" / "debug" / "kopt"))
    env = {name: os.environ[name] for name in ("PATH", "KOPT_CUDA_HOME") if name in os.environ}
    env["KOPT_CACHE_DIR"] = str(tmp_path_factory.getbasetemp() / "cache")

    def run(line, code=0):
        words = [sys.executable if word == "PY" else word for word in line.split()]
        done = subprocess.run(
            [binary, *words], cwd=tmp_path, env=env | {"HOME": str(tmp_path)}, capture_output=True, text=True
        )
        assert done.returncode == code, done.stdout + done.stderr
        return json.loads(done.stdout) if "--json" in words and done.stdout else done.stdout + done.stderr

    return run


@pytest.fixture
def write(tmp_path):
    def put(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return put


def shell(line, folder, **variables):
    done = subprocess.run(
        line, shell=True, cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Host:
    """Exports the workload in `w`, and runs its exports with the kernels on the host."""

    def __init__(self, kopt, folder, monkeypatch):
        self.kopt, self.folder, self.monkeypatch, self.drivers = kopt, folder, monkeypatch, 0
        self.cuda = Path(os.environ["KOPT_CUDA_HOME"], "nvidia", "cu13")

    def optimize(self, workload=None):
        if workload:
            shutil.copytree(workload, self.folder / "w")
        self.kopt("--workload w --device cpu --provider none --seed 1")
        self.build_driver()

    def build_driver(self, old="", new=""):
        """With this change to the kernels' text."""
        text = "".join(file.read_text() for file in sorted((self.folder / "w").glob("*.cu")))
        assert old in text
        self.drivers += 1
        self.driver = self.folder / f"driver{self.drivers}"
        self.driver.mkdir()
        build_driver(self.driver, text.replace(old, new))

    def export(self, target, name="op", flags=""):
        return (
            self.folder
            / self.kopt(f"export results/run-001 --to {target} --name {name} {flags} --json")["folder"]
        )

    def load(self, folder, module):
        """Imports from a `torch` export, whose operators then take CPU tensors."""
        self.monkeypatch.syspath_prepend(folder)
        loaded = importlib.import_module(module)
        for name, each in list(sys.modules.items()):
            if name.startswith("kopt_") and str(self.folder) in str(vars(each).get("__path__")):
                turn_to_host(name, lambda: self.driver / "libcuda.so")
        return loaded

    def compare_in_torch(self, folder):
        """The part of the export's test that needs no card. Returns how many cases it compared."""
        check = self.load(folder / "test", "check")
        check.DEVICE = "cpu"
        return len([case.compare("here", case.outputs(check.operator)) for case in check.cases()])

    def cpp(self, folder, sources):
        """What the program prints, and then `exit` and its status."""
        flags = f"-std=c++17 -w -I {self.cuda}/include -I {self.cuda}/include/cccl -include {HOST_DRIVER}/runtime.h"
        shell(f"g++ {flags} -x c++ {sources} -o program", folder)
        return shell("./program 2>&1; echo exit $?", folder)

    def cargo(self, folder, command):
        """What it prints, and then `exit` and its status."""
        variables = {"CARGO_TARGET_DIR": str(ROOT / "target/ci/export"), "RUSTFLAGS": "-D warnings"}
        return shell(
            f"cargo {command} 2>&1; echo exit $?", folder, LD_LIBRARY_PATH=str(self.driver), **variables
        )


@pytest.fixture
def host(kopt, tmp_path, monkeypatch):
    yield Host(kopt, tmp_path, monkeypatch)
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(vars(module).get("__file__")):
            del sys.modules[name]
            if name.endswith("._library"):
                module.library._destroy()
