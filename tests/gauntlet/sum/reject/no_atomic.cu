// 256 threads add to one word, with no atomic.
// kopt: launch clear<<<1, 1>>>(out)
// kopt: launch sum<<<1, 256>>>(x, out, n)
__global__ void clear(float* out) { *out = 0.0f; }

__global__ void sum(const float* x, float* out, int n) {
    float total = 0.0f;
    for (int i = threadIdx.x; i < n; i += 256) total += x[i];
    *out += total;
}
