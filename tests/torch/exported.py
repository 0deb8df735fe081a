"""Exports the operations in `operations/`, to run on the GPU if there is one, and else on the stand-in driver."""

import ctypes
import importlib
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

HERE = Path(__file__).resolve().parent
ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
SCRATCH = tempfile.TemporaryDirectory()


def kopt(*words):
    binary = os.environ.get("KOPT_BIN", HERE.parents[1] / "target" / "debug" / "kopt")
    env = {
        name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH", "KOPT_CUDA_HOME") if name in os.environ
    }
    done = subprocess.run(
        [binary, *words, "--json"],
        cwd=SCRATCH.name,
        env=env | {"HOME": SCRATCH.name},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def derived(source, flags):
    """The workload of a PyTorch file, in which a module's weight is marked constant."""
    draft = Path(kopt(f"--reference={source}/op.py", "--draft-only", *flags)["run_dir"])
    cases = json.loads((draft / "input_cases.json").read_text())
    cases["tensors"].get("fc_weight", {})["constant"] = True
    (draft / "input_cases.json").write_text(json.dumps(cases))
    return draft


def folder_of(name):
    """`triton_gate` is `gate` with its `kernel.py`."""
    return HERE / "operations" / name.removeprefix("triton_")


def run_of(name):
    """`KOPT_TEST_RUNS` names a folder in which to keep the runs from one session to the next."""
    source, results = folder_of(name), Path(os.environ.get("KOPT_TEST_RUNS", SCRATCH.name), name)
    if not results.exists():
        # The emulator tunes nothing, so a Triton kernel keeps the picks that it has.
        flags = [f"--python={sys.executable}", *["--device=cpu"] * (not ON_GPU or name.startswith("triton_"))]
        workload = f"--workload={derived(source, flags) if (source / 'op.py').exists() else source}"
        kopt(
            workload,
            f"--initial-kernel={source}/kernel.{'py' if name.startswith('triton_') else 'cu'}",
            "--provider=none",
            f"--results-dir={results}",
            *flags,
        )
    return results / "run-001"


@cache
def export(name, target, *card):
    """With a GPU it is for that, and not for the `card` of these flags."""
    card = ["--arch={}{}".format(*torch.cuda.get_device_capability())] if ON_GPU else list(card)
    card.append(f"--python={sys.executable}")
    # An export locks its run, which other processes may be testing too.
    run = shutil.copytree(run_of(name), Path(SCRATCH.name, "-".join([name, target, *card[:-1]])))
    return Path(SCRATCH.name, kopt("export", run, f"--to={target}", f"--name={name}", *card)["folder"])


def same_from_a_graph(both_passes, it, given):
    """Captures both passes on a card, and replays them on new values."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = both_passes(it.fast, given)
    for _ in range(2):
        given[0].detach().normal_()
        graph.replay()
        same(found, both_passes(it.op, [each.detach().requires_grad_() for each in given]))


def build_driver(folder, text):
    """A stand-in for libcuda, which has the kernels in `text`."""
    names = " ".join(f"KERNEL({name})" for name in re.findall(r"__global__ void (\w+)", text))
    (folder / "kernels.h").write_text(f"{text}\n#define EACH_KERNEL {names}\n")
    include = Path(os.environ["KOPT_CUDA_HOME"], "nvidia", "cu13", "include")
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{include}", "-I.", "-DKERNELS=<kernels.h>"]
    # Else a library of PyTorch's takes the place of a kernel that has one of its names, as MKL does for `pick`.
    flags.append("-Wl,-Bsymbolic-functions")
    subprocess.run(
        ["g++", *flags, HERE / "host_driver" / "driver.cpp", "-o", "libcuda.so"], cwd=folder, check=True
    )
    return folder / "libcuda.so"


@cache
def common_driver():
    return build_driver(Path(SCRATCH.name), "".join(map(Path.read_text, HERE.glob("operations/*/*.cu"))))


def turn_to_host(packages, driver):
    """Makes the packages whose names match take CPU tensors. `driver` gives the stand-in's path."""
    turned = {"DEVICE": "cpu", "stream_of": lambda device: 0, "current_device": lambda: 0}
    for name, module in list(sys.modules.items()):
        if re.fullmatch(rf"{packages}\._\w+", name):
            vars(module).update({key: value for key, value in turned.items() if key in vars(module)})
            # What was launched before is bound to another driver.
            vars(module).get("known", {}).clear()
            if name.endswith("._plan"):
                module.plan_for.cache_clear()
            if name.endswith("._driver") and hasattr(module, "card"):
                module.card = lambda device: ("sm_80", 108)
            elif name.endswith("._driver"):
                module.library = lambda: ctypes.CDLL(driver())


def ready(package):
    if not ON_GPU:
        turn_to_host(package.__name__, common_driver)
    return package


def load(name):
    """The package as if no call had been made, the original file's names, and the package's own function."""
    if str(export(name, "torch")) not in sys.path:
        sys.path.append(str(export(name, "torch")))
    package, script = ready(importlib.import_module(f"kopt_{name}")), folder_of(name) / "op.py"
    package._eager.known.clear()
    torch.compiler.reset()
    if not script.exists():
        return SimpleNamespace(package=package, fast=getattr(package, name))
    package._fallback.said.clear()
    package.set_strict()
    return SimpleNamespace(package=package, fast=getattr(package, name), **runpy.run_path(str(script)))


def own_test(name, target="torch"):
    """Runs the export's `test/check.py`, as far as this machine can. Returns how many cases it has."""
    folder = export(name, target)
    if ON_GPU:
        done = subprocess.run([sys.executable, folder / "test/check.py"], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.count(": ok")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder / "test")
        check = runpy.run_path(f"{folder}/test/check.py")["cases"].__globals__
    turn_to_host(rf"_?kopt_{name}\w*", common_driver)
    check["DEVICE"] = "cpu"
    return len([case.compare("here", case.outputs(check["operator"])) for case in check["cases"]()])


def random(*shape, **options):
    return torch.randn(*shape, device=DEVICE, **options)


def same(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)
