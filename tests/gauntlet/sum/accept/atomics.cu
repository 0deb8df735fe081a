// A long chain of float atomics, in no fixed order.
// kopt: launch clear<<<1, 1>>>(out)
// kopt: launch sum<<<ceil_div(n, 32 * 16), 32>>>(x, out, n)
__global__ void clear(float* out) { *out = 0.0f; }

__global__ void sum(const float* x, float* out, int n) {
    const int first = (blockIdx.x * 32 + threadIdx.x) * 16;
    float total = 0.0f;
    for (int i = first; i < min(first + 16, n); ++i) total += x[i];
    atomicAdd(out, total);
}
