"""Runs a kernel file with no GPU, on Triton's interpreter. The file has passed the filter and the compiler.

`server.py` takes kopt's requests, and `language.py` sets the interpreter up. The rest check its accesses, and
mend or refuse what it gets wrong.
"""

import os

# `triton.jit` reads the first, also for Triton's own functions. OpenBLAS would start a thread for each core.
os.environ.update(TRITON_INTERPRET="1", OPENBLAS_NUM_THREADS="1")
