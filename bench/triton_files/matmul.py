# C = A B in half, for sizes that are multiples of 256.
# kopt: tune BM = 64, 128
# kopt: tune BN = 64, 128, 256
# kopt: tune NUM_WARPS = 4, 8
# kopt: tune NUM_STAGES = 3, 4
# kopt: launch matmul<<<dim3(N / BN, M / BM)>>>(A, B, C, N, K, BM, BN)
# mypy: ignore-errors
import triton
import triton.language as tl


@triton.jit
def matmul(A, B, C, N, K, BM: tl.constexpr, BN: tl.constexpr):
    rows, cols = tl.program_id(1) * BM + tl.arange(0, BM), tl.program_id(0) * BN + tl.arange(0, BN)
    ks = tl.arange(0, 64)
    a, b = A + rows[:, None] * K + ks[None, :], B + ks[:, None] * N + cols[None, :]
    sums = tl.zeros([BM, BN], tl.float32)
    for _ in range(0, K, 64):
        sums = tl.dot(tl.load(a), tl.load(b), sums)
        a += 64
        b += 64 * N
    tl.store(C + rows[:, None] * N + cols[None, :], sums.to(tl.float16))
