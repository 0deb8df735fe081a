// One warp for each row. The weights are repacked once, as signed nibbles that two shifts extract.
//
// kopt: scratch unsigned packed[n * k / 8]
// kopt: prepare repack<<<ceil_div(n * k / 8, 256), 256>>>(w, packed, n * k / 8)
// kopt: launch gemv<<<ceil_div(n, 4), 128>>>(packed, scale, x, y, n, k)
#include <kopt.cuh>

__global__ void repack(const unsigned* w, unsigned* packed, int words) {
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (i < words) packed[i] = w[i] ^ 0x88888888u;
}

__global__ void gemv(unsigned* packed, const half* scale, const half* x, half* y, int n, int k) {
    const int row = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (row >= n) return;
    float sum = 0;
#pragma unroll 8
    for (int c = 8 * lane; c < k; c += 256) {
        const unsigned word = packed[(row * k + c) / 8];
        const kopt::Vec<half> inputs = kopt::load16(x + c);
        float part = 0;
#pragma unroll
        for (int j = 0; j < 8; ++j) part += (int(word << (28 - 4 * j)) >> 28) * float(inputs[j]);
        sum += part * float(scale[(row * k + c) / 128]);
    }
    sum = kopt::warp_reduce(sum);
    if (lane == 0) y[row] = half(sum);
}
