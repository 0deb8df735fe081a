"""A patch package in a user's program, with Inductor's CPU back end."""

import copy
import os
import re
import runpy
import subprocess
import sys
import threading
import warnings

import pytest
import torch
from exported import turn_to_host
from patches import Package, parts_of
from torch._dynamo.utils import counters
from torch._inductor import config

SOURCE = """import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(16, 32), torch.nn.Linear(32, 16)
    def forward(self, x):
        hidden = self.up(x).tanh()
        return {"y": self.down(hidden), "more": [hidden, None]}
"""
exec(SOURCE, SCRIPT := {"__name__": __name__})
Model = SCRIPT["Model"]


@pytest.fixture(autouse=True)
def as_it_was(monkeypatch):
    """Undoes `enable()`."""
    monkeypatch.setattr(torch.nn.Module, "_compiled_call_impl", None)
    passes = dict.fromkeys(["post_grad_custom_pre_pass", "joint_custom_pre_pass", "pre_grad_custom_pass"])
    for name in passes:
        monkeypatch.setattr(config._config[name], "default", None)
    torch.compiler.reset()
    with config.patch(passes), torch._dynamo.config.patch(suppress_errors=False):
        yield


def eagerly(model, x):
    with torch.compiler.set_stance("force_eager"):
        return model(x)


def inference(compile):
    with torch.no_grad():
        compile(Model())(torch.randn(64, 16))


def trained(model, x):
    model.zero_grad()
    output = model(x)
    output["y"].backward(torch.ones_like(output["y"]))
    return output, [each.grad for each in model.parameters()]


@pytest.fixture(scope="module")
def found():
    return parts_of(inference)


@pytest.mark.hooks
def test_one_line_patches_both_passes_and_the_caches_keep_patched_and_plain_apart(tmp_path):
    model, x = Model(), torch.randn(64, 16)
    package = Package(tmp_path, parts_of(lambda compile: trained(compile(model), x)))
    wanted, weights = trained(model, x), copy.deepcopy(model.state_dict())
    assert package.load().enable()
    torch._dynamo.config.suppress_errors = False

    for is_cached in (False, True):
        torch.compiler.reset()
        counters.clear()
        torch.testing.assert_close(trained(model, x), wanted)
        assert len(package.parts) > 2 and all(package.calls())
        assert not is_cached or counters["inductor"]["fxgraph_cache_hit"] == 2
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)

    torch.compiler.reset()
    with config.patch(post_grad_custom_pre_pass=None):
        trained(model, x)
    assert not any(package.calls())


@pytest.mark.hooks
def test_another_thread_is_patched_and_the_programs_own_pass_still_runs(tmp_path, found):
    package, graphs = Package(tmp_path, found), []
    config.post_grad_custom_pre_pass = lambda graph: graphs.append(str(graph))
    package.load().enable()
    thread = threading.Thread(target=inference, args=[torch.compile])
    thread.start()
    thread.join()
    assert all(package.calls()) and len(graphs) == 1 and package.name in graphs[0]


def test_sizes_that_a_kernel_does_not_serve_get_the_compilers_code(tmp_path, found):
    package, model = Package(tmp_path, found), Model().requires_grad_(False)
    _, kernel = package.kernel("tanh")
    kernel.most_rows = 100
    package.load().enable(dynamic=True)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for rows, calls in [(64, 1), (200, 0), (80, 1), (300, 0)]:
            x = torch.randn(rows, 16)
            torch.testing.assert_close(model(x), eagerly(model, x))
            assert len(kernel.calls) == calls and sum(package.calls()) == calls + 1
    ours = [str(each.message) for each in said if each.category is package.load().PatchWarning]
    assert len(ours) == 1 and "compiler's code" in ours[0] and "scripted limit" in ours[0]


def test_a_backward_graph_with_dynamic_sizes_stays_right_beyond_its_kernels_sizes(tmp_path):
    model = Model()
    found = parts_of(lambda compile: trained(compile(model), torch.randn(64, 16)), dynamic=True)
    package = Package(tmp_path, found)
    for name in list(package.parts)[2:]:
        package.load(f"kernels.{name}").most_rows = 100
    inputs = [torch.randn(rows, 16) for rows in (64, 200)]
    wanted = [copy.deepcopy(trained(model, x)[1]) for x in inputs]
    package.load().enable(dynamic=True)
    with pytest.warns(
        package.load().PatchWarning, match="runs in eager PyTorch, because of its scripted limit"
    ):
        torch.testing.assert_close([trained(model, x)[1] for x in inputs], wanted)


def test_a_size_that_the_program_marks_as_dynamic_gets_no_guard(tmp_path, found):
    package, model, x = Package(tmp_path, found), Model().requires_grad_(False), torch.randn(64, 16)
    package.kernel("tanh")[1].most_rows = 100
    package.load().enable()
    torch._dynamo.config.suppress_errors = False
    torch._dynamo.mark_dynamic(x, 0, min=32, max=1000)
    with pytest.warns(package.load().PatchWarning, match="marks a size"):
        torch.testing.assert_close(model(x), eagerly(model, x))


@pytest.mark.hooks
@pytest.mark.parametrize("broken", ["the setting", "the graph"])
def test_a_pytorch_whose_hooks_differ_gets_plain_torch_compile(broken, tmp_path, found, monkeypatch):
    package, model, x = Package(tmp_path, found), Model().requires_grad_(False), torch.randn(64, 16)
    if broken == "the setting":
        monkeypatch.setattr(hook := package.load("_hook"), "PASSES", {"renamed": hook.Pass})
    else:
        replace = package.load("_parts").replace
        monkeypatch.setattr(package.load("_parts"), "replace", lambda *given: replace(*given) or 1 / 0)
    with pytest.warns(package.load().PatchWarning, match="plain torch.compile is used"):
        assert package.load().enable() == (broken == "the graph")
        torch._dynamo.config.suppress_errors = False
        counters.clear()
        torch.testing.assert_close(model(x), eagerly(model, x))
    assert counters["stats"]["unique_graphs"] == 1 and not any(package.calls())

    # As in a later process, which gets the plain code from Inductor's cache.
    package.load("_notice").said.clear()
    with pytest.warns(package.load().PatchWarning, match="plain torch.compile is used"):
        package.load().enable()


def test_a_patch_that_gained_only_with_cuda_graphs_stays_out_of_other_code(tmp_path, found):
    package = Package(tmp_path, found, mode="reduce-overhead", needs_cuda_graphs=True)
    package.load().enable()
    with pytest.warns(package.load().PatchWarning, match="gain only with"):
        inference(torch.compile)
    assert not any(package.calls())
    inference(lambda model: torch.compile(model, mode="reduce-overhead"))
    assert all(package.calls())


def test_patched_gives_the_tensors_in_order_and_never_drops_a_gradient_in_silence(tmp_path, found):
    package, model, x = Package(tmp_path, found), Model().eval(), torch.randn(64, 16)
    fast, wanted = runpy.run_path(tmp_path / "patched.py")["patched"](model), model(x)
    y, hidden = fast(x)
    torch.testing.assert_close((y, hidden), (wanted["y"], wanted["more"][0]))
    assert all(package.calls()) and config.post_grad_custom_pre_pass is None
    with pytest.raises(RuntimeError, match=re.escape(f"{package.name}.enable()")):
        (model.up.weight.sum() + y.add_(1).sum()).backward()

    (tmp_path / "other").mkdir()
    (tmp_path / "other/patched.py").write_text((tmp_path / "patched.py").read_text())
    with pytest.raises(ImportError, match="another folder"):
        runpy.run_path(tmp_path / "other/patched.py")


def test_the_installed_package_runs_an_unchanged_script(tmp_path, found, write):
    (tmp_path / "patched").mkdir()
    package = Package(tmp_path / "patched", found)
    install = "pip install --quiet --no-deps --no-index --no-build-isolation --target site ./patched"
    subprocess.run([sys.executable, "-m", *install.split()], cwd=tmp_path, check=True)
    report = f"print(sys.argv[1:], sys.modules['{package.name}.kernels.part1'].calls, 'kopt_bridge' in sys.modules)"
    write(
        "job.py",
        f"{SOURCE}import sys\nwith torch.no_grad(): Model()(torch.randn(64, 16))\n{report}\nsys.exit(3)",
    )
    done = subprocess.run(
        [sys.executable, "-m", package.name, "job.py", "--mode", "a b"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (3, "['--mode', 'a b'] [1] False\n"), done.stderr


class Cached(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(32), requires_grad=False)
        self.register_buffer("cache", torch.zeros(64, 32))

    def forward(self, x, at):
        self.cache.index_copy_(0, at, x * self.weight)


STORE = """// kopt: launch op<<<n0, 32>>>(x0, x1, x2, x3)
extern "C" __global__ void op(const float* x, const float* weight, float* cache, const long long* at) {
    cache[at[blockIdx.x] * 32 + threadIdx.x] = x[blockIdx.x * 32 + threadIdx.x] * weight[threadIdx.x];
}
"""
EXAMPLES = """
def example(rows): return [torch.randn(rows, 32), torch.randn(32), torch.randn(64, 32), torch.randperm(64)[:rows]]
def get_inputs(): return example(2)
def get_more_inputs(): return [example(7)]
"""


def test_a_real_export_writes_a_cache_in_place_at_the_sizes_that_it_was_checked_for(
    host, kopt, write, tmp_path, capfd
):
    model = Cached()
    (part,) = parts_of(lambda compile: compile(model)(torch.zeros(4, 32), torch.arange(4)))
    write("op.py", part.source + EXAMPLES)
    write("w/kernel.cu", STORE)
    kopt("--reference op.py --initial-kernel w/kernel.cu --fix all --python PY --device cpu --provider none")
    host.build_driver()
    package = Package(tmp_path, [part], [host.export("torch", "part1")])
    package.load().enable()
    torch._dynamo.config.suppress_errors = False
    turn_to_host(f"{package.name}.kernels.part1", lambda: host.driver / "libcuda.so")

    address, wanted = model.cache.data_ptr(), model.cache.clone()
    with pytest.warns(package.load().PatchWarning, match="compiler's code .* made for"):
        for rows, launches in [(4, 1), (6, 1), (12, 0), (3, 1)]:
            x, at = torch.randn(rows, 32), torch.randperm(64)[:rows]
            model(x, at)
            torch.testing.assert_close(model.cache, wanted.index_copy_(0, at, x * model.weight))
            assert capfd.readouterr().err.count("launched op") == launches
    assert model.cache.data_ptr() == address
