"""A model's patch holds a Triton winner as cubins. The stand-in driver runs a CUDA twin in their place."""

import runpy

from triton_exports import HERE

FIXTURES = runpy.run_path(HERE / "conftest.py")
host, kopt, write = (FIXTURES[name] for name in ("host", "kopt", "write"))

KERNEL = """# kopt: launch op<<<64>>>(x0, x1, out) warps(1)
import triton
import triton.language as tl


@triton.jit
def op(x, weight, out):
    column = tl.arange(0, 32)
    at = tl.program_id(0) * 32 + column
    tl.store(out + at, tl.sin(tl.load(x + at) * tl.load(weight + column)))
"""


def test_a_batch_patches_a_model_with_it(host, kopt, write, tmp_path, capfd):
    from test_patch_batch import test_a_batch_leaves_a_package_a_ledger_and_a_page as patch

    patch(host, kopt, write, tmp_path, capfd, ("scripted.py", KERNEL))
    (kernel,) = tmp_path.glob("results/m-workloads/patched/*/kernels/*/kernel.py")
    assert "def op(" in kernel.read_text() and kernel.with_name("0.cubin").exists()
