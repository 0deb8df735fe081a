// kopt: launch sum<<<1, 1>>>(x, out, n)
extern "C" __global__ void sum(const float* x, float* out, int n) {
    double total = 0.0;
    for (int i = 0; i < n; ++i) total += x[i];
    *out = float(total);
}
