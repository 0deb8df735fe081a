// One pass with a running maximum, and fast intrinsics.
// kopt: launch cross_entropy<<<rows, 32>>>(x, target, loss, rows, cols)
__device__ float warp_sum(float v) {
    for (int step = 16; step > 0; step /= 2) v += __shfl_xor_sync(0xffffffff, v, step);
    return v;
}

__device__ float warp_max(float v) {
    for (int step = 16; step > 0; step /= 2) v = fmaxf(v, __shfl_xor_sync(0xffffffff, v, step));
    return v;
}

__global__ void cross_entropy(const float* x, const int* target, float* loss, int rows, int cols) {
    x += size_t(blockIdx.x) * cols;
    float own = -3e38f, total = 0.0f;
    for (int c = threadIdx.x; c < cols; c += 32) {
        const float next = fmaxf(own, x[c]);
        total = total * __expf(own - next) + __expf(x[c] - next);
        own = next;
    }
    const float top = warp_max(own);
    total = warp_sum(total * __expf(own - top));
    if (threadIdx.x == 0) loss[blockIdx.x] = top + __logf(total) - x[target[blockIdx.x]];
}
