// Kernels that do one thing as fast as the card can. All take the same arguments.

extern "C" __global__ void nothing(uint4*, unsigned long long) {}

// Copies the first `count` vectors to the `count` after them.
extern "C" __global__ void copy(uint4* data, unsigned long long count) {
    const unsigned long long i = 1ull * blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) data[count + i] = data[i];
}

// Each thread does 512 flops a round, in eight independent chains.
template <class T>
__global__ void multiply_add(T* data, unsigned long long rounds) {
    const T scale = data[0], shift = data[1];
    T v[8], total = 0;
    for (int j = 0; j < 8; ++j) v[j] = threadIdx.x + j;
    for (int round = 0; round < int(rounds); ++round) {
#pragma unroll
        for (int j = 0; j < 256; ++j) v[j % 8] = v[j % 8] * scale + shift;
    }
    for (int j = 0; j < 8; ++j) total += v[j];
    if (total == T(-1)) data[2] = total;
}

#define FOUR(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SIXTEEN(d, i) FOUR(d, i), FOUR(d, i + 4), FOUR(d, i + 8), FOUR(d, i + 12)

// Each thread does its share, 8192 flops a round, of half products summed in float.
extern "C" __global__ void __launch_bounds__(256) tensor(float* data, unsigned long long rounds) {
    const unsigned a = __float_as_uint(data[0]);
    float d[64] = {}, total = 0;
#if __CUDA_ARCH__ == 900
    __shared__ __align__(1024) unsigned tile[128 * 32];
    for (int i = threadIdx.x; i < 128 * 32; i += 256) tile[i] = a;
    asm volatile("fence.proxy.async.shared::cta;");
    __syncthreads();
    // Rows of 128 bytes, swizzled, with 1024 bytes from one group of eight to the next.
    const unsigned long long b = (__cvta_generic_to_shared(tile) & 0x3ffff) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
    for (int round = 0; round < int(rounds); ++round) {
        asm volatile("wgmma.fence.sync.aligned;");
#pragma unroll
        for (int step = 0; step < 4; ++step)
            asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
                         "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,"
                         "%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,"
                         "%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63}, "
                         "%64, %64, 1, 1, 1, 0, 0;"
                         : SIXTEEN(d, 0), SIXTEEN(d, 16), SIXTEEN(d, 32), SIXTEEN(d, 48) : "l"(b + 2 * step));
        asm volatile("wgmma.commit_group.sync.aligned;");
        asm volatile("wgmma.wait_group.sync.aligned 0;" : SIXTEEN(d, 0), SIXTEEN(d, 16), SIXTEEN(d, 32), SIXTEEN(d, 48));
    }
#elif __CUDA_ARCH__ >= 800
    for (int round = 0; round < int(rounds); ++round) {
#pragma unroll
        for (int step = 0; step < 64; ++step)
            asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4,%4,%4}, {%4,%4}, {%0,%1,%2,%3};"
                         : FOUR(d, step % 16 * 4) : "r"(a));
    }
#endif
#pragma unroll
    for (int j = 0; j < 64; ++j) total += d[j];
    if (total == -1.0f) data[2] = total;
}
