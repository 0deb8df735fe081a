"""The code that a model is shown compiles for Hopper, and does what is said of it."""

import importlib.util
import re
from pathlib import Path

import pytest
import triton
from triton.backends.compiler import GPUTarget

FOLDER = Path(__file__).parents[2] / "harness/lang/triton"
HEAD = "import triton\nimport triton.language as tl\n"
CALLERS = """
@triton.jit
def call_tile_of(y, n):
    tl.store(y, tile_of(tl.program_id(0), n, n, 8)[1])
@triton.jit
def call_step(x):
    at = x + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(at, step(at, at, tl.zeros([64, 64], tl.float32)))
@triton.jit
def call_merge(x):
    parts = tl.load(x + tl.arange(0, 64))
    tl.store(x, merge(parts, parts, parts)[1])
@triton.jit
def call_tile_product(a, y, n):
    tl.store(y, tl.sum(tile_product(a, a, 0, 0, n, n, n, 128, 128, 64)))
"""
WIDE = r"ld\.global\S*\.v4"


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """One module with the functions of every section, prompt and example."""
    pages = "".join(file.read_text() for file in FOLDER.glob("*/*.md"))
    blocks = re.findall(r"(?s)```python\n([@#].*?)```", pages)
    examples = [file.read_text() for file in FOLDER.glob("prompts/examples/*.py")]
    file = tmp_path_factory.mktemp("guide") / "shown.py"
    file.write_text("\n".join([HEAD, *blocks, *examples, CALLERS]))
    spec = importlib.util.spec_from_file_location("shown", file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    "name, arguments, instruction",
    [
        ("sum_tiles", "*fp32 *fp32 i32:16 1024", WIDE),
        ("transpose", "*fp32 *fp32 i32:16 i32:16 32", WIDE),
        ("double", "*bf16 *bf16 i32 8 2048", WIDE),
        ("partial_sums", "*fp32 *fp32 i32:16 1024", WIDE),
        ("call_tile_of", "*i32 i32", "st.global"),
        ("call_step", "*fp32", "wgmma.*tf32"),
        ("call_merge", "*fp32", "st.global"),
        ("call_tile_product", "*bf16 *fp32 i32:16", "cp.async.bulk.tensor"),
        ("short_rows", "*bf16 *bf16 i32:16 4096", WIDE),
        ("long_rows", "*bf16 *bf16 i32:16 4096", WIDE),
        ("rmsnorm", "*bf16 *bf16 *bf16 i32:16 fp32 4096", WIDE),
        ("sums", "*fp32 *fp32 i32 4096", WIDE),
        ("gemm", "*bf16 *bf16 *bf16 i32 i32 i32 128 128 64", "(?s)cp.async.cg.*wgmma"),
        ("attention", "*bf16 *bf16 *bf16 *bf16 i32 64 64", "(?s)cp.async.cg.*wgmma"),
    ],
)
def test_shown_code_compiles_to_the_instruction_that_it_is_for(shown, name, arguments, instruction):
    function = getattr(shown, name)
    given = dict(zip(function.arg_names, arguments.split(), strict=True))
    constants = {name: int(text) for name, text in given.items() if text.isdigit()}
    types = {name: "constexpr" if name in constants else text.split(":")[0] for name, text in given.items()}
    aligned = [at for at, text in enumerate(given.values()) if text[0] == "*" or ":" in text]
    source = triton.compiler.ASTSource(
        function, types, constants, {(at,): [["tt.divisibility", 16]] for at in aligned}
    )
    assert re.search(instruction, triton.compile(source, GPUTarget("cuda", 90, 32)).asm["ptx"])
