"""Tests against other people's software. `.ci/services` installs it and runs them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def binary():
    return os.environ.get("KOPT_BIN", str(ROOT / "target" / "debug" / "kopt"))


@pytest.fixture
def kopt(binary, tmp_path):
    """Runs kopt on the emulator, in a folder with the workload `w`, and with no keys but those given."""
    shutil.copytree(ROOT / "tests" / "fixtures" / "scale", tmp_path / "w")

    def run(line, **variables):
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **variables}
        command = [binary, *line.split(), "--device", "cpu"]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=900)

    return run
