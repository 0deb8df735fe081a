"""What kopt takes from a user's own Triton file. These call the reader's Python directly."""

import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

READER = Path(__file__).parents[2] / "harness/lang/triton/import/python"
HEAD = "import itertools, math, os\nimport torch\nimport triton\nimport triton.language as tl\n"
KERNEL = "@triton.jit\ndef k(x, A: tl.constexpr, B: tl.constexpr):\n    tl.store(x, A + B)\n"
OPTIONS = ["tune NUM_WARPS = 4", "tune NUM_STAGES = 3"]


@pytest.fixture
def read(tmp_path):
    """Returns the kernel file and the notices, or else the refusal. A file that stays as it is gives `None`."""

    def ask(text, file="own.py", head=HEAD, **options):
        request = {"file": str(tmp_path / file), "text": head + text, "is_reference": True}
        request |= {"folders": [], "functions": [], "launched": {}, "may_stay": False} | options
        command = [sys.executable, "-I", "-S", "-B", READER]
        answer = json.loads(
            subprocess.check_output(command, input=json.dumps(request), text=True, cwd=tmp_path)
        )
        return (
            answer.get("Err") or answer["Ok"] and (answer["Ok"]["text"], "\n".join(answer["Ok"]["notices"]))
        )

    return ask


def own(text):
    return [line.removeprefix("# own: ") for line in text.splitlines() if line.startswith("# own: ")]


def code(text):
    return "\n".join(line for line in text.splitlines() if not line.startswith("#"))


@pytest.mark.parametrize(
    "making",
    [
        "configs = [triton.Config({'A': a, 'B': 2 ** b}) for a in (1, 2) for b in range(3, 5)]",
        "configs = [triton.Config(dict(A=a, B=b)) for a, b in itertools.product([1, 2], [8, 16])]",
        "configs = []\nfor a in [1, 2, 3]:\n    if a > 2:\n        break\n    configs += [triton.Config({'A': a} | {'B': b}) for b in (8, 16)]",
        "def made(bs=(8, 16)):\n    found = []\n    for a in (1, 2):\n        for b in bs:\n            found.append(triton.Config({'A': a, 'B': b}))\n    return found\nconfigs = made()",
        "every = [triton.Config({'A': a, 'B': b}) for a in (1, 2, 4) for b in (8, 16)]\nconfigs = list(filter(lambda it: it.kwargs['A'] < it.num_warps, every))",
        "def is_hip():\n    return triton.runtime.driver.active.get_current_target().backend == 'hip'\n"
        "configs = [triton.Config({'A': a, 'B': b}) for a in ([9] if is_hip() or torch.version.hip else [1, 2]) for b in (8, 16)]",
    ],
)
def test_configurations_are_listed_however_they_are_made(read, making):
    text, notices = read(f"{making}\n@triton.autotune(configs, key=[])\n{KERNEL}configs = []\n")
    assert (own(text), notices) == (["tune A = 1, 2", "tune B = 8, 16", *OPTIONS], "")


def test_a_configurations_booleans_stay_booleans(read):
    tuned = "@triton.autotune([triton.Config({'A': True, 'B': 1}), triton.Config({'A': False, 'B': 0})], key=[])\n"
    lines = ["tune A = True, False", "tune B = 1, 0", *OPTIONS]
    assert own(read(tuned + KERNEL)[0]) == [*lines, "require (A == True && B == 1) || (A == False && B == 0)"]


def test_only_the_listed_combinations_apply_and_each_kernel_has_its_own(read):
    tuned = "@triton.autotune(configs=[triton.Config({'A': 2, 'B': 1}, 8), triton.Config({'A': 1, 'B': 1}, num_ctas=2)], key=[])\n"
    text, notices = read(tuned + KERNEL + tuned + KERNEL.replace("def k", "def other"))
    first = ["tune A = 2, 1", "tune B = 1", "tune NUM_WARPS = 8, 4", "tune NUM_STAGES = 3"]
    assert own(text)[:5] == [*first, "require (A == 2 && NUM_WARPS == 8) || (A == 1 && NUM_WARPS == 4)"]
    assert own(text)[-1] == "require (A_2 == 2 && NUM_WARPS_2 == 8) || (A_2 == 1 && NUM_WARPS_2 == 4)"
    assert "also set num_ctas" in notices


@pytest.mark.parametrize(
    "configs, lines, notice",
    [
        ("torch.load('configs')", 0, "only running the file would list"),
        (
            "[triton.Config({'A': 1 if torch.cuda.device_count() else 2, 'B': 1})]",
            4,
            "cannot decide line 5 of own.py",
        ),
        ("[triton.Config({'A': a, 'B': a}) for a in range(60)]", 4, "combine freely"),
    ],
)
def test_what_is_not_known_of_the_configurations_is_said(read, configs, lines, notice):
    text, notices = read(f"@triton.autotune({configs}, key=[])\n{KERNEL}")
    assert len(own(text)) == lines and notice in notices


def test_none_of_the_file_runs_and_its_launcher_is_quoted(read, tmp_path):
    host = (
        "def size(x):\n    return len(x)\ndef launch(x):\n    k[(size(x),)](x)\ndef unrelated():\n    pass\n"
    )
    text, _ = read(
        f"RAN = open('ran', 'w')\nos.mkdir('made')\n@triton.heuristics({{'B': lambda args: 7}})\n{KERNEL}{host}"
    )
    assert list(tmp_path.iterdir()) == []
    assert code(text).split() == f"import triton import triton.language as tl {KERNEL}".split()
    assert all(f"# host: {start}" in text for start in ("@triton.heuristics", "def size", "def launch"))
    assert "unrelated" not in text


def test_constants_imports_and_functions_come_from_the_package(read, tmp_path):
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops/__init__.py").touch()
    shared = "from triton import jit\nSTEP: tl.constexpr = 1 << 3\n@jit(noinline=True)\ndef step(x):\n    return x + STEP\n"
    (tmp_path / "ops/shared.py").write_text(f"# Copyright them\n{HEAD}{shared}UNUSED = os.getenv('A')\n")
    imports = "from .shared import step as bump\nif torch.anything():\n    from triton.language.extra.libdevice import tanh\nelse:\n    tanh = None\n"
    kernel = "KIND = tl.float16\n@triton.jit\ndef k(x):\n    tl.store(x, bump(tanh(math.log2(8) * math.inf)).to(KIND))\n"
    text, notices = read(imports + kernel, file="ops/own.py")
    wanted = [
        "# Copyright them",
        "from triton.language.extra.libdevice import tanh",
        "from triton.language import float16 as KIND",
        "STEP = tl.constexpr(8)",
        "@triton.jit(noinline=True)\ndef bump(x):",
        'tanh(3.0 * float("inf"))',
    ]
    assert [line for line in wanted if line not in text] == []
    assert "imports from shared.py" in notices


def test_a_number_picks_a_string(read):
    text, _ = read(
        "@triton.jit\ndef k(x, ACT: tl.constexpr = 'none'):\n    if ACT in ('relu', 'gelu'):\n        pass\n"
    )
    assert "def k(x, ACT_CHOICE: tl.constexpr = 0):\n" in text
    assert (
        "    ACT: tl.constexpr = 'relu' if ACT_CHOICE == 1 else 'gelu' if ACT_CHOICE == 2 else 'none'\n    if ACT"
        in text
    )


def test_a_launcher_or_a_method_names_its_kernels(read):
    host = "def run(x):\n    k[(1,)](x)\nclass Op:\n    def forward(x):\n        run(x)\n    def backward(x):\n        back[(1,)](x)\n"
    for name, kernels in {"k": "k", "run": "k", "Op.backward": "back", "Op": "k back"}.items():
        text, _ = read(KERNEL + KERNEL.replace("def k", "def back") + host, functions=[name])
        assert [
            line[4:].split("(")[0] for line in text.splitlines() if line.startswith("def ")
        ] == kernels.split()


@pytest.mark.parametrize(
    "text, functions, refusal",
    [
        (KERNEL + "def (", [], "not valid Python"),
        (KERNEL, ["kk"], "did you mean `k`?"),
        ("def f():\n    pass\n" + KERNEL.replace("A + B", "f()"), [], "line 9 of own.py uses `f`"),
        (KERNEL.replace("A + B", "math.exp(A)"), [], "calls Python's `math`"),
        (
            "if torch.anything():\n    C = 1\nelse:\n    C = 2\n" + KERNEL.replace("A + B", "C"),
            [],
            "depends on line 5",
        ),
        (
            "C = tl.constexpr(int(os.getenv('C', '1')))\n" + KERNEL.replace("A + B", "C"),
            [],
            "depends on line 5",
        ),
        (KERNEL + "def run(x):\n    k[(1,)](x)\n    return x.sum(0)\n", ["run"], "`sum` on line 10"),
        ("def make():\n    @triton.jit\n    def k(x):\n        pass\n", [], "at its top level"),
    ],
)
def test_a_file_that_cannot_be_taken_is_refused(read, text, functions, refusal):
    assert refusal in read(text, functions=functions)


def test_a_kernel_that_nobody_named_is_only_left_out(read):
    text, notices = read(KERNEL + KERNEL.replace("def k", "def odd").replace("A + B", "torch.pi"))
    assert "def odd" not in text and "`odd` is left out" in notices


def uses(name):
    return KERNEL.replace("A + B", name)


ONE, TWO = "C = tl.constexpr(1)\n", "C = tl.constexpr(2)\n"
TABLE, FROM_TABLE = "T = {'c': 1}\n", "\nC = tl.constexpr(T['c'])\n"
SETS = "def sets(d=None):\n    T.update(c=2)\n"
JITTED = "@triton.jit\n    def C():\n        return"


@pytest.mark.parametrize(
    "top",
    [
        ONE + "def f():\n    global C\n    " + TWO,
        "B = 1\ndef f():\n    if B:\n        global B\n    B = 2\nf()\nC = tl.constexpr(B)\n",
        ONE + "globals()['C'] = 2\n",
        ONE + "vars().update(C=2)\n",
        ONE + "exec('C = 2')\n",
        ONE + "import sys\nsetattr(sys.modules[__name__], 'C', 2)\n",
        ONE + "def f(c):\n    c.value = 2\nf(C)\n",
        ONE + "print(C := 2)\n",
        ONE + "with torch.no_grad():\n    " + TWO,
        ONE + "from elsewhere import *\n",
        ONE + "from shared import *\n",
        "try:\n    import absent\n    " + ONE + "except ImportError:\n    " + TWO,
        "from shared import C\nimport patcher\n",
        "import shared\nshared.C = 3\nfrom shared import C\n",
        "import shared\nit = shared\nit.C = 3\nfrom shared import C\n",
        "import shared\nshared.T['c'] = 2\nfrom shared import T" + FROM_TABLE,
        f"if torch.anything():\n    {JITTED} 1\nelse:\n    {JITTED} 2\n",
        "if os.getenv('FAST'):\n    C = tl.exp2\nelse:\n    C = tl.exp\n",
        "C = tl.exp\ntl.exp = tl.exp2\n",
        "def f():\n    with torch.no_grad():\n        return 2\n    return 1\nC = tl.constexpr(f())\n",
        "@torch.doubled\ndef f():\n    return 1\nC = tl.constexpr(f())\n",
        "def f():\n    c = 1\n    def g():\n        nonlocal c\n        c = 2\n    g()\n    return c\nC = tl.constexpr(f())\n",
        *(
            TABLE + change + FROM_TABLE
            for change in (
                "def f(d):\n    d['c'] = 2\nf(T)",
                "def f(*all):\n    all[0].clear()\nf(T)",
                "U = [T]\nU[0]['c'] += 1",
                "x = T.pop('c')",
                "put = T.update\nput(c=2)",
                "torch.fill(T)",
                "T.update({torch.key(): 2})",
                "if torch.anything():\n    pass\nelse:\n    T.update(c=2)",
                "def f():\n    if torch.anything():\n        return\n    T.update(c=2)\nf()",
                SETS + "torch.anything() and sets()",
                SETS + "[sets() for _ in torch.anything()]",
                SETS + "list(map(sets, [1]))",
                SETS + "@sets\ndef f():\n    pass",
                "class A:\n    T['c'] = 2",
                "class A:\n    def __init__(self):\n        A.c = T['c'] = 2\nA()",
            )
        ),
    ],
)
def test_a_name_that_the_file_may_change_unseen_is_refused(read, tmp_path, top):
    (tmp_path / "shared.py").write_text(HEAD + TWO + TABLE)
    (tmp_path / "patcher.py").write_text("import shared\nshared.C = 3\n")
    refusal = read(top + uses("C"))
    assert re.match(r"(line \d+ of own.py uses `C`, wh|what `k` is depends on line \d).*\nhelp: ", refusal)


@pytest.mark.parametrize(
    "top",
    [
        ONE + TWO,
        TABLE + SETS + "sets()" + FROM_TABLE,
        TABLE + SETS + "assert not sets()" + FROM_TABLE,
        "T = {'c': 2}\nFalse and T.update(c=1)\nprint(T, f'{T}')" + FROM_TABLE,
        "L = [1]\nM = L\nM += [2]\nC = tl.constexpr(L[-1])\n",
        "B = 2\ndef f(b=B):\n    return b\nB = 1\nC = tl.constexpr(f())\n",
        ONE + "for _ in ():\n    pass\nelse:\n    " + TWO,
        "try:\n    import triton\n    " + "B = 2\nexcept ImportError:\n    B = 1\nC = tl.constexpr(B)\n",
        TWO
        + "def f(ctx, layer):\n    global C\n    ctx.value = layer.C = layer.k = C\nif __name__ == '__main__':\n    torch.run(f, C)\n",
    ],
)
def test_a_change_that_can_be_followed_is(read, top):
    assert TWO in read(top + uses("C"))[0]


@pytest.mark.parametrize(
    "text, refusal",
    [
        (
            ONE + KERNEL.replace("B: tl.constexpr", "B: tl.constexpr = C") + TWO,
            "line 7 of own.py has the default `C`",
        ),
        (KERNEL.replace("def k", "@torch.rewritten\ndef k"), "line 6 of own.py may change `k`"),
        (KERNEL + "k._unsafe_update_src('')\n", "what `k` is depends on line 8"),
        (
            KERNEL + "if torch.anything():\n" + textwrap.indent(uses("A"), "    "),
            "what `k` is depends on line 8",
        ),
    ],
)
def test_a_kernel_that_is_not_its_text_is_refused(read, text, refusal):
    assert refusal in read(text)


def test_configurations_that_change_unseen_are_not_listed(read):
    tuned = "configs = [triton.Config({'A': 1, 'B': 1})]\n@triton.autotune(configs, key=[])\n"
    text, notices = read(tuned + KERNEL + "configs[0].kwargs['A'] = 2\n")
    assert own(text) == [] and "only running the file would list" in notices


WITH_DEFAULTS = "@triton.jit\ndef k(x, A: tl.constexpr = 1,\n      B: tl.constexpr = (0), Z=None):\n    tl.store(x, A + B)\n"


@pytest.mark.parametrize(
    "above, below, needed, words",
    [
        ("@triton.heuristics({'B': lambda args: 2})", "", 3, "line 5 of own.py sets `B`"),
        ("@triton.heuristics(values=dict(B=len))", "", 3, "sets `B`"),
        ("@triton.autotune([triton.Config({'A': 1, 'B': False, 'Z': None})], [])", "", 3, "sets `B`"),
        ("@triton.autotune([triton.Config({}), triton.Config({'B': None})], [])", "", 3, "sets `B`"),
        ("@triton.autotune(torch.load('configs'), [])", "", 4, "may set `B`"),
        ("@torch.tuned", "", 4, "may set `B`"),
        ("", "tuned = triton.heuristics({'B': len})(k)", 4, "line 10 of own.py may set `B`"),
    ],
)
def test_no_default_stands_in_for_a_decorators_value(read, above, below, needed, words):
    file = f"{above}\n{WITH_DEFAULTS}{below}"
    refusal = read(file, launched={"k": 2})
    assert words in refusal and f"give the first {needed} arguments" in refusal
    head = f"def k(x, A: tl.constexpr, B: tl.constexpr, {'Z' if needed == 4 else 'Z=None'}):\n    tl.store"
    assert head in read(file)[0] and head in read(file, launched={"k": needed})[0]


def test_a_string_that_may_be_none_can_be(read):
    text, _ = read(
        "@triton.jit\ndef k(x, S: tl.constexpr):\n    if S is not None and S != 'a':\n        pass\n"
    )
    assert "S: tl.constexpr = None if S_CHOICE is None else 'a' if S_CHOICE == 1 else ''" in text


def test_only_a_file_with_nothing_to_cut_stays_as_it_is(read):
    head = "from __future__ import annotations\nimport triton\nimport triton.language as tl\n"
    assert read(ONE + uses("C"), head=head, may_stay=True) is None
    for more in ("import torch\n", ONE + TWO, "C = len('a')\n", "@triton.heuristics({})\n", "print(1)\n"):
        assert code(read(more + KERNEL, head=head, may_stay=True)[0]).split()[6:] == KERNEL.split()


@pytest.mark.parametrize(
    "head, written, kept",
    [
        ("", "x: torch.Tensor, A: Optional[tl.constexpr]", "x: 'torch.Tensor', A: 'Optional[tl.constexpr]'"),
        (
            "from __future__ import annotations\n",
            "x: triton.language.int64, A: tl.constexpr",
            "x: 'triton.language.int64', A: tl.constexpr",
        ),
    ],
)
def test_an_annotation_keeps_its_meaning_without_its_import(read, head, written, kept):
    text, _ = read(f"from typing import Optional\n@triton.jit\ndef k({written}): pass\n", head=head + HEAD)
    assert f"def k({kept}):\n    pass" in text and "typing" not in text
