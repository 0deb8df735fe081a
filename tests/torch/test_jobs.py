"""Running an unchanged program's models compiled, and running a job again."""

import copy
import sys

import pytest
import torch
from kopt_bridge import Refusal, launch
from kopt_bridge.jobs import variant, visit
from torch import nn
from torch._inductor.custom_graph_pass import CustomGraphPass

TINY_LLAMA = """import torch
from transformers import LlamaConfig, LlamaForCausalLM
def llama():
    sizes = dict(hidden_size=32, intermediate_size=64, num_attention_heads=2, vocab_size=99)
    return LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, **sizes)).eval()
"""
GENERATES = (
    TINY_LLAMA
    + """class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = llama()
    def forward(self, tokens):
        return self.inner.generate(tokens, min_new_tokens=4, max_new_tokens=4, do_sample=False)
def get_inputs():
    return [torch.randint(99, (1, 5))]
"""
)
TRAINS = """import sys, torch
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout())
run = torch.compile(model, backend="eager") if "compiled" in sys.argv else model
model.eval()
with torch.no_grad(), torch.autocast("cpu"):
    run(torch.ones(3, 8))
model.train()
for _ in range(int(sys.argv[1])):
    run(torch.ones(2, 8)).sum().backward()
"""


@pytest.fixture
def graphs():
    """Those that Dynamo makes of the models that are called."""
    found = []
    restore = launch.intercept(launch.Compiler(backend=lambda graph, _: found.append(graph) or graph))
    yield found
    restore()
    torch._dynamo.reset()


@pytest.mark.hooks
def test_a_model_is_compiled_whole_and_left_as_it_was(graphs):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2)), torch.randn(3, 4)
    model[1].register_forward_hook(lambda module, given, out: out * 2)
    before = set(vars(model))
    nn.MSELoss()(model(x), model(x)).backward()
    assert [str(each.graph).count("linear]") for each in graphs] == [2]
    assert set(vars(model)) == before and model[0].weight.grad is not None
    torch.testing.assert_close(copy.deepcopy(model)(x), launch.call_as_it_is(model, x))


@pytest.mark.hooks
def test_what_the_program_compiles_or_traces_is_left_to_it(graphs):
    class Broken(nn.Sequential):
        def forward(self, x):
            torch._dynamo.graph_break()
            return self[0](x)

    own, x = [], torch.randn(3, 4)
    options = {"backend": lambda graph, _: own.append(graph) or graph}
    torch.compile(Broken(nn.Linear(4, 4)), **options)(x)
    nn.Sequential(nn.Linear(4, 4), torch.compile(nn.Linear(4, 3), **options))(x)
    torch.fx.symbolic_trace(nn.Sequential(nn.Sequential(nn.Linear(4, 4))))
    torch.export.export(nn.Sequential(nn.Linear(4, 4)), (x,))
    assert (len(own), graphs) == (2, [])


def test_every_python_under_a_command_starts_up_and_keeps_its_own_sitecustomize(write, monkeypatch, capfd):
    monkeypatch.setenv("PYTHONPATH", str(write("own/sitecustomize.py", "print('own')").parent))
    script = write("a b.py", "import sys; print('torch' in sys.modules); import torch; sys.exit(3)")
    assert launch.run(["sh", "-c", '"$0" -u "$1"', sys.executable, str(script)], "print('started')") == 3
    assert capfd.readouterr().out.split() == ["own", "False", "started"]


def test_starting_up_asks_for_a_gpu_in_the_way_that_leaves_cuda_unstarted(write, capfd):
    ask = "import torch; print(torch.cuda._nvml_based_avail())"
    assert launch.run([sys.executable, "-c", ask], ask) == 0
    assert capfd.readouterr().out.split() == ["True", "False"]


class Doubling(CustomGraphPass):
    def __call__(self, graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.mm.default):
            node.args = (node.args[1], node.args[1])

    def uuid(self):
        return None


@pytest.mark.hooks
def test_variants_take_turns_even_where_the_program_compiles():
    product, a, b = torch.compile(lambda a, b: a @ b), torch.eye(2), 2 * torch.eye(2)
    found = []
    for name in ["plain", "changed", "eager", "changed", "plain"]:
        with variant(name, {"post_grad_custom_pre_pass": Doubling()} if name != "plain" else {}):
            found.append(product(a, b)[0, 0].item())
    assert found == [2, 4, 2, 4, 2]


def described(steps):
    def one(step):
        with variant("counted", backend=lambda graph, _: graphs.append(graph) or graph):
            output, gradients = step()
        return [step.calls, step.model.training, str(output.dtype), len(gradients), len(step.inner())]

    graphs = []
    return {"steps": [one(step) for step in steps], "graphs": len(graphs)}


def again(write, text, *arguments):
    file = write("program.py", text)
    job = {"command": [sys.executable, file.name, *arguments], "folder": str(file.parent), "seconds": 600}
    return visit(job, described, None, "full")


@pytest.fixture
def importable(monkeypatch, root):
    monkeypatch.setenv("PYTHONPATH", str(root / "tests" / "torch"))


@pytest.mark.parametrize(
    ("arguments", "calls"), [pytest.param(["2"], 2, marks=pytest.mark.hooks), (["1000000000", "compiled"], 9)]
)
def test_a_programs_calls_become_steps_whether_it_ends_or_not(write, importable, arguments, calls):
    found = again(write, TRAINS, *arguments)
    assert found["steps"] == [[1, False, "torch.bfloat16", 0, 1], [calls, True, "torch.float32", 2, 1]]


def test_a_compiled_function_that_calls_no_model_is_a_step(write, importable):
    text = "import torch\n@torch.compile(backend='eager')\ndef f(x): return x.sin()\nf(torch.ones(2))\nf(torch.ones(2))"
    assert again(write, text)["steps"] == [[2, True, "torch.float32", 0, 1]]


def test_generate_is_one_step_whose_inner_calls_are_compiled(write, importable):
    pytest.importorskip("transformers")
    in_file = visit({"source": GENERATES}, described, None, "full")
    in_program = again(write, GENERATES + "Model()(*get_inputs())")
    assert in_file["steps"] == in_program["steps"] == [[1, False, "torch.int64", 0, 2]]
    # The prompt, the first token, and then any later one.
    assert in_file["graphs"] == in_program["graphs"] == 3


@pytest.mark.parametrize(
    ("text", "hint"), [("print(1)", "ran no PyTorch model"), ("raise OSError('no data')", "OSError: no data")]
)
def test_a_program_that_fails_or_runs_no_model_says_so(write, text, hint):
    with pytest.raises(Refusal, match=hint):
        again(write, text)
