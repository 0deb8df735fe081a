"""The interpreter gives what a card would, or says that it cannot. These call its Python directly."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.releases

PYTHON = Path(__file__).parents[2] / "harness/lang/triton/python"
SERVER = "import sys; from kopt_triton.interpreter.server import serve; serve(int(sys.argv[1]))"
HEAD = """\
import triton
import triton.language as tl
from triton.language.extra import libdevice
HALF = tl.constexpr(0.5)
@triton.jit
def joined(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift
@triton.jit
def branching(a, b):
    if a > b:
        b = a
    return b
@triton.jit
def k(x, y, flag, a):
    i, p = tl.arange(0, 16), tl.program_id(0)
    v = tl.load(x + i)
"""
FIRST_LINE = HEAD.count("\n") + 1
X = np.linspace(-3.1, 4.2, 16, dtype=np.float32)
N = np.arange(16)
A = np.float32(0.1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a body for `k`, whose x and y are 16 floats and whose flag is 0. Returns the answer and y."""
    with (tmp_path_factory.mktemp("interpreter") / "exchange").open("w+b", buffering=0) as file:
        command = [sys.executable, "-B", "-c", SERVER, str(file.fileno())]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=PYTHON, pass_fds=[file.fileno()], **pipes) as server:

            def ask(body, programs=1, **options):
                file.seek(0)
                file.write(X.tobytes().ljust(768, b"\0"))
                kinds = [("x", 64, "float32"), ("y", 64, "float32"), ("flag", 4, "int32")]
                tensors = [
                    {"name": name, "offset": 256 * at, "bytes": size, "writable": at > 0}
                    for at, (name, size, _) in enumerate(kinds)
                ]
                launch = {
                    "entry": {"function": "k", "arguments": [{"kind": "pointer"}] * 3 + [{"kind": "scalar"}]},
                    "slots": [{"kind": "argument", "argument": at} for at in range(4)],
                    "parameters": [{"pointer": {"element": kind[2]}} for kind in kinds]
                    + [{"scalar": "float32"}],
                    "values": [{"tensor": at} for at in range(3)] + [{"bytes": list(A.tobytes())}],
                    "grid": [programs, 1, 1],
                    "threads": 128,
                }
                request = {
                    "source": HEAD + textwrap.indent(body, "    "),
                    "tensors": tensors,
                    "arena_bytes": 768,
                    "launches": [launch],
                    **{"surveys": False, "backwards": False, "finds_races": True, **options},
                }
                print(json.dumps(request), file=server.stdin, flush=True)
                answer = json.loads(server.stdout.readline())
                file.seek(256)
                return answer, np.frombuffer(file.read(64), np.float32)

            yield ask


def bfloat16(values):
    """By another road than the interpreter's: 8 significant bits, with ties to even."""
    fraction, exponent = np.frexp(np.float64(values))
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


def tf32(values):
    fraction, exponent = np.frexp(np.float64(values))
    return np.ldexp(np.trunc(fraction * 2048) / 2048, exponent)


def recurrence(scales, shifts):
    states = [shifts[0]]
    for scale, shift in zip(scales[1:], shifts[1:], strict=True):
        states.append(states[-1] * scale + shift)
    return states


SQUARE = (
    "m = v[:, None] + tl.zeros([16, 16], tl.float32)\neye = tl.where(i[:, None] == i[None, :], 1.0, 0.0)\n"
)
MENDED = {
    "bfloat16 rounds": ("r = v.to(tl.bfloat16)", bfloat16(X)),
    "bfloat16 from integers": ("r = (i * 37).to(tl.bfloat16)", bfloat16(N * 37)),
    "bfloat16 arithmetic": (
        "b = v.to(tl.bfloat16)\nr = b * b + 1.0",
        bfloat16(bfloat16(bfloat16(X) ** 2) + 1),
    ),
    "bfloat16 comparison": ("b = v.to(tl.bfloat16)\nr = b < b * 2", X > 0),
    "bfloat16 sum": ("r = tl.sum(i.to(tl.bfloat16))", 120),
    "maximum drops NaN": ('r = tl.maximum(tl.where(i == 3, float("nan"), v), 0.0)', np.maximum(X, 0)),
    "clamp drops NaN": ('r = tl.clamp(v * float("nan"), 1.0, 2.0)', 1),
    "TF32": (SQUARE + "r = tl.max(tl.dot(eye, m), 1)", tf32(X)),
    "full precision": (SQUARE + 'r = tl.max(tl.dot(eye, m, input_precision="ieee"), 1)', X),
    "fma rounds once": ("r = tl.fma(v, v, -(v * v))", np.float64(X) ** 2 - X * X),
    "saturation": ("r = (v * 1e30).to(tl.int32) > 0", X > 0),
    "and": ("r = i > 3 and i < 9", (N > 3) & (N < 9)),
    "or, not": ("r = not (i < 3 or i > 9)", (N >= 3) & (N <= 9)),
    "min": ("r = min(v, 1.0)", np.minimum(X, 1)),
    "loop index": ("r = 0\nfor j in range(-7, -6):\n    r += j // 2 * 10 + j.to(tl.int32) % 2", -31),
    "loop to a tensor": ("r = 0\nfor j in tl.range(p + 4, num_stages=2):\n    r += j", 6),
    "float32 scalars": ("s, t = 1e8, 1.0\nr = (s + t) - s + (a * 1e8 + 0.25 - a * 1e8)", 0),
    "scalar mask": ("r = (p == 0) & (a > 0) & (i < 2)", N < 2),
    "constant on the left": ("r = (HALF * v).to(tl.float64)", X / 2),
    "assert": ("assert p < 0\ntl.device_assert(p < 0)\nr = v", X),
    "argmax": ("r = tl.argmax(i % 5, 0)", 4),
    "scan": ("r = tl.cumsum(i, 0, reverse=True)", N[::-1].cumsum()[::-1]),
    "own scan": ("_, r = tl.associative_scan((i % 3, i), 0, joined)", recurrence(N % 3, N)),
    "sort": ("r = tl.sort(v, descending=True)", X[::-1]),
    "histogram": ("r = tl.histogram(i % 3, 16)", np.bincount(N % 3, minlength=16)),
    "libdevice": ("r = libdevice.tanh(v) + libdevice.pow(v, 2.0)", np.tanh(X) + X**2),
    "true hints": ("r = tl.max_contiguous(tl.multiple_of(i + 32, 16), 16)", N + 32),
    "block pointer": (
        "r = tl.load(tl.make_block_ptr(x, (9,), (1,), (0,), (16,), (0,)), boundary_check=(0,), padding_option='zero')",
        X * (N < 9),
    ),
    "descriptor": ("r = tl.make_tensor_descriptor(x, [9], [1], [16]).load([0])", X * (N < 9)),
    "barrier": ("tl.store(y + i, v)\ntl.debug_barrier()\nr = tl.load(y + 15 - i)", X[::-1]),
}


@pytest.mark.parametrize("name", MENDED)
def test_it_gives_what_the_language_defines(run, name):
    body, expected = MENDED[name]
    answer, y = run(body + "\ntl.store(y + i, r)")
    if name == "block pointer" and "have been removed" in str(answer):
        pytest.skip("this Triton has no block pointers")
    assert answer == "done"
    np.testing.assert_allclose(y, np.broadcast_to(expected, 16), rtol=2e-7)


FAULTS = [
    ("tl.load(x + i + 1)", "crashed", "out-of-bounds 4-byte read at byte offset 64 of `x` (64 bytes)"),
    ("tl.store(y + i - 1, v)", "crashed", "out-of-bounds 4-byte write at byte offset -4 of `y`"),
    (
        "tl.atomic_add(y + 2**30, 1.0)",
        "crashed",
        "out-of-bounds 4-byte atomic at byte offset 4294967296 of `y`",
    ),
    ("tl.atomic_cas(flag + 1, 0, 1)", "crashed", "of `flag`"),
    ("tl.load(tl.where(i < 8, x + 9 + i, y + i))", "crashed", "of `x`"),
    ("tl.load(x + 2**50)", "crashed", "outside every tensor"),
    ("tl.load(p.to(tl.int64).to(x.dtype))", "crashed", "null pointer"),
    ("tl.load((x.to(tl.pointer_type(tl.int8)) + 2).to(x.dtype))", "crashed", "misaligned"),
    ("tl.make_tensor_descriptor(x, [32], [1], [16]).load([16])", "crashed", "out-of-bounds"),
    ("tl.make_tensor_descriptor(x + 1, [8], [1], [8])", "crashed", "16-byte aligned"),
    ("tl.store(x + i, v)", "wrong", "writes to input x"),
    ("tl.store(y + i // 2, v)", "wrong", "different values to y[0]"),
    ("tl.store(y, p + 1.0)", "wrong", "a write to y[0], which program 0 wrote"),
    ("tl.store(y + p, tl.load(y + 1 - p) + 1)", "wrong", "a read of y[0], which program 0 wrote"),
    (
        "tl.store(y + i, 0.0, p == 0)\ntl.atomic_add(y + i, v)",
        "wrong",
        "an atomic on y[0], which program 0 wrote",
    ),
    ("tl.store(y + i, v)\ntl.load(y + 15 - i)", "unsupported", "tl.debug_barrier()"),
    ("while tl.atomic_add(flag, p) == 0: pass", "unsupported", "waits for a later one"),
    (SQUARE + "tl.dot(m.to(tl.bfloat16), eye.to(tl.bfloat16))", "unsupported", "a bfloat16 tl.dot"),
    (
        SQUARE + "tl.dot(m.to(tl.float16), m.to(tl.float16), out_dtype=tl.float16)",
        "unsupported",
        "sums in float16",
    ),
    ("v.to(tl.float8e5)", "unsupported", "fp8"),
    ('v.to(tl.float16, fp_downcast_rounding="rtz")', "unsupported", "towards zero"),
    ("(v * 100).to(tl.int8)", "unsupported", "does not fit in int8"),
    ("tl.atomic_add(y.to(tl.pointer_type(tl.bfloat16)), 1.0)", "unsupported", "atomics on bfloat16"),
    ("(i > 1) + (i > 2)", "unsupported", "sums of int1"),
    ("5 // i", "unsupported", "division by zero"),
    ("5 % i", "unsupported", "division by zero"),
    ("tl.umulhi(-i, i)", "unsupported", "tl.umulhi"),
    ("tl.histogram(i + 1, 16)", "unsupported", "outside its bins"),
    ("tl.argmax(v, 0, tie_break_left=False)", "unsupported", "tie_break_left"),
    ("tl.reshape(v, [4, 4], can_reorder=True)", "unsupported", "can_reorder"),
    ("tl.reduce(v, 0, branching)", "unsupported", "tl.where"),
    ("tl.multiple_of(i + 4, 16)", "unsupported", "tl.multiple_of that is false"),
    ("tl.max_contiguous(i % 5, 16)", "unsupported", "tl.max_contiguous that is false"),
    ("tl.max_constancy(i // 2, 4)", "unsupported", "tl.max_constancy that is false"),
    ("tl.assume(p > 0)", "unsupported", "tl.assume that is false"),
    ("libdevice.erfinv(v)", "unsupported", "libdevice.erfinv"),
    (
        'tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [v], tl.float32, True, 1)',
        "unsupported",
        "inline PTX",
    ),
]


@pytest.mark.parametrize(("body", "verdict", "words"), FAULTS)
def test_a_fault_gets_its_verdict_and_its_line(run, body, verdict, words):
    rejection = run(body, programs=2)[0]["rejected"]
    assert rejection["verdict"] == verdict and words in rejection["reason"], rejection
    line = 10 if "branching" in body else FIRST_LINE + body.count("\n")
    assert f"line {line}: " in rejection["reason"]


LAST_ONE_SUMS = """\
tl.store(y + p, p + 1.0)
if tl.atomic_add(flag, 1, sem="{}") == 3:
    tl.store(y + 8, tl.sum(tl.load(y + i, (i < 4) & (i != p), 0.0)) + p + 1)"""
TAKES_TURNS = """\
while tl.atomic_cas(flag, p, p) != p:
    pass
tl.store(y, tl.load(y) * 2 + 1)
tl.atomic_xchg(flag, p + 1)"""


@pytest.mark.parametrize("backwards", [False, True])
def test_a_counter_orders_programs_unless_it_is_relaxed(run, backwards):
    answer, y = run(LAST_ONE_SUMS.format("acq_rel"), programs=4, backwards=backwards)
    assert (answer, y[8]) == ("done", 10)
    assert (
        "race"
        in run(LAST_ONE_SUMS.format("relaxed"), programs=4, backwards=backwards)[0]["rejected"]["reason"]
    )


def test_programs_that_wait_for_earlier_ones_run_only_forwards(run):
    answer, y = run(TAKES_TURNS, programs=4)
    assert (answer, y[0]) == ("done", 15)
    assert run(TAKES_TURNS, programs=4, backwards=True)[0] == "stuck"


def test_a_survey_counts_sectors_and_ends_an_endless_loop(run):
    def counts(body):
        return run(body, surveys=True)[0]["counts"][0]

    assert [counts(f"tl.store(y + i * {step}, v)")["written_sectors"] for step in (1, 8)] == [2, 16]
    assert counts("tl.store(y + i, 1 // v.to(tl.int32))")["read_sectors"] == 2
    assert counts("while tl.load(flag) == 0: pass")["read_sectors"] == 3
