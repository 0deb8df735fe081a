"""Tests of the PyTorch bridge and of exports. `.ci/torch` installs what they need and runs them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "harness" / "torch" / "python"))


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def kopt(tmp_path):
    """Runs kopt in an empty folder, with no keys. `PY` stands for this interpreter."""
    binary = os.environ.get("KOPT_BIN", str(ROOT / "target" / "debug" / "kopt"))
    env = {name: os.environ[name] for name in ("PATH", "KOPT_CUDA_HOME") if name in os.environ}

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
