// Starts its maximum from scratch that nothing wrote. fmaxf hides a NaN there.
// kopt: scratch float tops[rows]
// kopt: launch cross_entropy<<<rows, 32>>>(x, target, loss, tops, rows, cols)
__device__ float warp_sum(float v) {
    for (int step = 16; step > 0; step /= 2) v += __shfl_xor_sync(0xffffffff, v, step);
    return v;
}

__device__ float warp_max(float v) {
    for (int step = 16; step > 0; step /= 2) v = fmaxf(v, __shfl_xor_sync(0xffffffff, v, step));
    return v;
}

__global__ void cross_entropy(const float* x, const int* target, float* loss, float* tops, int rows, int cols) {
    x += size_t(blockIdx.x) * cols;
    float top = tops[blockIdx.x], total = 0.0f;
    for (int c = threadIdx.x; c < cols; c += 32) top = fmaxf(top, x[c]);
    top = warp_max(top);
    const float log2e = 1.44269504f, shift = top * log2e;
    for (int c = threadIdx.x; c < cols; c += 32) total += exp2f(fmaf(x[c], log2e, -shift));
    total = warp_sum(total);
    if (threadIdx.x == 0) loss[blockIdx.x] = (shift + log2f(total)) / log2e - x[target[blockIdx.x]];
}
