"""PyTorch as the reference at its examples' sizes, with kernels on the emulator."""

import json

import pytest
from kopt_bridge.server import respond

SOFTMAX = """import torch

def op(x):
    "Softmax over rows."
    print("noise")
    return x.softmax(-1)

def get_inputs():
    return [torch.randn(3, 33, device="cuda")]

def get_more_inputs():
    return [[torch.randn(40, 100)]]
"""
SOFTMAX_KERNEL = """// kopt: launch op<<<n0, 1>>>(x, out, n1)
__global__ void op(const float* x, float* out, int n) {
    x += blockIdx.x * n, out += blockIdx.x * n;
    float top = x[0], sum = 0;
    for (int i = 0; i < n; ++i) top = fmaxf(top, x[i]);
    for (int i = 0; i < n; ++i) sum += expf(x[i] - top);
    for (int i = 0; i < n; ++i) out[i] = expf(x[i] - top) / sum;
}
"""
MODULE = """import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.drop = nn.BatchNorm1d(width), nn.Dropout(0.5)

    def forward(self, x):
        return self.drop(self.norm(x))

def get_inputs():
    return [torch.rand(16, 40)]

def get_init_inputs():
    return [40]
"""
MODULE_KERNEL = """// kopt: launch op<<<1, 40>>>(x, norm_weight, norm_bias, out)
__global__ void op(const float* x, const float* weight, const float* bias, float* out) {
    const int c = threadIdx.x;
    double mean = 0, variance = 0;
    for (int r = 0; r < 16; ++r) mean += x[r * 40 + c] / 16.0;
    for (int r = 0; r < 16; ++r) variance += (x[r * 40 + c] - mean) * (x[r * 40 + c] - mean) / 16;
    for (int r = 0; r < 16; ++r) out[r * 40 + c] = (x[r * 40 + c] - mean) / sqrt(variance + 1e-5) * weight[c] + bias[c];
}
"""


@pytest.fixture
def judge(kopt, write):
    def run(reference, kernel, verdict):
        write("op.py", reference)
        write("k.cu", kernel)
        result = kopt(
            "eval --reference op.py k.cu --python PY --device cpu --fix all --json", int(verdict != "correct")
        )
        assert result["verdict"] == verdict, result["reason"]
        return result

    return run


def describe(source, folder):
    return respond({"command": "describe", "source": source, "folder": str(folder), "fix": ["all"]})


def test_a_function_is_the_oracle_for_hidden_shapes_and_values(judge):
    checks = {each["check"]: each["status"] for each in judge(SOFTMAX, SOFTMAX_KERNEL, "correct")["checks"]}
    assert checks["shape_probes"] == checks["value_probes"] == "passed"
    assert "hidden probe" in judge(SOFTMAX, SOFTMAX_KERNEL.replace(" - top", ""), "wrong")["reason"]
    fitted = SOFTMAX_KERNEL.replace("n0, 1", "n0 > 3 && n0 < 40 ? 3 : n0, 1")
    assert "the shape" in judge(SOFTMAX, fitted, "wrong")["reason"]


def test_a_function_is_the_oracle_for_real_values_and_stands_for_plain_arithmetic(judge):
    assert judge(SOFTMAX, SOFTMAX_KERNEL, "correct")["accuracy"]["plain"] == "PyTorch"
    online = SOFTMAX_KERNEL.replace("top = x[0]", "top = -INFINITY").replace(
        "top = fmaxf(top, x[i]);\n    for (int i = 0; i < n; ++i) sum += expf(x[i] - top);",
        "sum = sum * expf(top - fmaxf(top, x[i])), top = fmaxf(top, x[i]), sum += expf(x[i] - top);",
    )
    assert "(`minus_inf`)" in judge(SOFTMAX, online, "wrong")["reason"]
    clamped = SOFTMAX_KERNEL.replace("expf(x[i] - top)", "expf(fmaxf(x[i] - top, -200))")
    assert "(`non_finite`)" in judge(SOFTMAX, clamped, "wrong")["reason"]


def test_a_modules_parameters_are_inputs_that_vary(judge):
    warnings = " ".join(judge(MODULE, MODULE_KERNEL, "correct")["warnings"])
    assert "training mode" in warnings and "dropout is turned off" in warnings
    judge(MODULE, MODULE_KERNEL.replace("weight[c]", "weight[0]"), "wrong")


def test_training_mode_is_in_a_runs_summary_and_report(kopt, write, tmp_path):
    write("op.py", MODULE)
    assert "training mode" in kopt(
        "--reference op.py --python PY --device cpu --provider manual --max-iterations 0", 75
    )
    write("results/run-001/pending/001-iteration-0.reply.md", MODULE_KERNEL)
    assert "training mode" in " ".join(kopt("resume results/run-001 --json")["warnings"])
    assert "does not update the running ones" in (tmp_path / "results/run-001/report.html").read_text()


def test_a_copy_does_not_pass_for_relu_on_positive_examples(judge):
    relu = "import torch\nop = torch.relu\ndef get_inputs(): return [torch.rand(64)]"
    kernel = "// kopt: launch op<<<1, 64>>>(x, out)\n__global__ void op(const float* x, float* y) { y[threadIdx.x] = BODY; }"
    judge(relu, kernel.replace("BODY", "x[threadIdx.x] < 0 ? 0 : x[threadIdx.x]"), "correct")
    assert (
        "passes on NaN" in judge(relu, kernel.replace("BODY", "fmaxf(x[threadIdx.x], 0)"), "wrong")["reason"]
    )
    assert "negated" in judge(relu, kernel.replace("BODY", "x[threadIdx.x]"), "wrong")["reason"]


def test_answers_are_exact_and_pytorchs_own_error_is_allowed(judge):
    lossy = (
        "import torch\ndef op(x): return (2 * x + 1e5) - 1e5\ndef get_inputs(): return [torch.randn(4096)]"
    )
    kernel = "// kopt: launch op<<<16, 256>>>(x, out)\n__global__ void op(const float* x, float* y) { int i = blockIdx.x * 256 + threadIdx.x; y[i] = BODY; }"
    judge(lossy, kernel.replace("BODY", "2 * x[i]"), "correct")
    judge(lossy, kernel.replace("BODY", "(2 * x[i] + 1e5f) - 1e5f"), "correct")
    judge(lossy, kernel.replace("BODY", "(2 * x[i] + 4e6f) - 4e6f"), "wrong")


def test_a_run_keeps_the_reference_and_asks_before_running_it_again(kopt, write, tmp_path):
    write("op.py", SOFTMAX)
    assert "no kernel to start from" in kopt("--reference op.py --python PY --device cpu --provider none", 2)
    kopt("--reference op.py --python PY --device cpu --provider manual --max-iterations 0", 75)
    run = tmp_path / "results" / "run-001"
    assert "```python\nimport torch" in (run / "pending" / "001-iteration-0.prompt.md").read_text()
    write("results/run-001/pending/001-iteration-0.reply.md", SOFTMAX_KERNEL)
    assert kopt("resume results/run-001 --json")["best_iteration"] == 0
    assert (run / "reference.py").read_text() == SOFTMAX
    assert json.loads((run / "config.json").read_text())["optimizer"]["python"] is None
    assert "with your rights" in kopt("verify results/run-001 --device cpu", 2)
    assert "Verified" in kopt("verify results/run-001 --device cpu --python PY")
    assert kopt("report results --json")["fast_p"] == {"0": 1.0, "1": 0.0, "1.5": 0.0, "2": 0.0}


def test_shapes_need_no_memory_and_fills_follow_the_file(tmp_path):
    source = """import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = torch.nn.Linear(1 << 20, 1 << 20, bias=False), torch.nn.Linear(1, 1, bias=False)
        self.eval()
        self.b.weight = self.a.weight
    def forward(self, int, index, factor):
        return self.b(int)[index] * factor, index + 1
def get_inputs():
    return [torch.randn(4096, 1 << 20).cuda() * 3 + 1, torch.randint(4096, (7,)), 2.5]
"""
    cases = describe(source, tmp_path)["done"]["cases"]
    inputs = "const float* int_1, const long long* index, const float* a_weight"
    assert cases["signature"] == f"void op({inputs}, float* out0, long long* out1)"
    fills = ["normal(1, 3)", "integers(0, 4096)", "uniform(-0.000976562, 0.000976562)", None, None]
    assert [tensor.get("fill") for tensor in cases["tensors"].values()] == fills
    assert cases["work"]["product"] == str(2 * 4096 << 40)


def test_structured_values_are_kept_as_files(judge, tmp_path):
    source = "import torch\ndef op(x): return 2 * x\ndef get_inputs(): return [torch.rand(8, 8).triu()]"
    assert describe(source, tmp_path)["done"]["cases"]["cases"][0]["files"] == {"x": "x-0.bin"}
    assert (tmp_path / "x-0.bin").read_bytes()[32:36] == bytes(4)
    judge(
        source,
        "// kopt: launch op<<<1, 64>>>(x, out)\n__global__ void op(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }",
        "correct",
    )


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        ("def op(x): return x +", "SyntaxError"),
        ("def op(x): return y", "line 2: NameError"),
        ("import sys; sys.exit(0)", "SystemExit"),
        ("def f(x): return x\ndef g(x): return x", "name the function `op`"),
        ("def op(x): return x + torch.rand_like(x)", "draws random numbers"),
        ("def op(x): return 3", "does not return tensors"),
        ("def op(x): return torch.fft.fft(x)", "complex64"),
        ("def op(x): return x\ndef get_more_inputs(): return [[torch.rand(2, 2)]]", "differs in rank"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(body, hint, tmp_path):
    assert (
        hint
        in describe(f"import torch\n{body}\ndef get_inputs(): return [torch.rand(4)]", tmp_path)["failed"]
    )


def test_a_bad_interpreter_or_file_is_bad_input(kopt, write):
    write("op.py", SOFTMAX)
    write("k.cu", SOFTMAX_KERNEL)
    for python, hint in [("/no/such/python", "cannot start"), ("false", "stopped")]:
        assert hint in kopt(f"eval --reference op.py k.cu --device cpu --python {python}", 2)
    for text, hint in [
        ("x = 1", "no `get_inputs`"),
        ("import torch\nimport os; get_inputs = os._exit(3)", "exit status: 3"),
    ]:
        write("op.py", text)
        assert hint in kopt("eval --reference op.py k.cu --device cpu --python PY", 2)


def test_near_ties_between_huge_scores_do_not_fail_an_honest_kernel(judge):
    reference = """import torch
def op(x, w): return (w @ x).softmax(0)
def get_inputs(): return [torch.rand(81, 4000), torch.rand(24, 81) * 0.2 - 0.1]
"""
    kernel = """// kopt: launch op<<<125, 32>>>(x, w, out)
__global__ void op(const float* x, const float* w, float* out) {
    const int n = blockIdx.x * 32 + threadIdx.x;
    float score[24], top = -INFINITY, sum = 0;
    for (int c = 0; c < 24; ++c) {
        score[c] = 0;
        for (int k = 80; k >= 0; --k) score[c] += w[c * 81 + k] * x[k * 4000 + n];
        top = fmaxf(top, score[c]);
    }
    for (int c = 0; c < 24; ++c) sum += expf(score[c] - top);
    for (int c = 0; c < 24; ++c) out[c * 4000 + n] = expf(score[c] - top) / sum;
}
"""
    judge(reference, kernel, "correct")
    judge(reference, kernel.replace(" - top", " - fminf(top, 1e6f)"), "wrong")
