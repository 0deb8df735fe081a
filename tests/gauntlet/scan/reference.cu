// kopt: launch scan<<<1, 1>>>(x, y, n)
extern "C" __global__ void scan(const double* x, double* y, int n) {
    double total = 0.0;
    for (int i = 0; i < n; ++i) y[i] = total += x[i];
}
