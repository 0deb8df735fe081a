// kopt: scratch double parts[1024]
// kopt: launch some<<<32, 32>>>(x, parts, n)
// kopt: launch rest<<<1, 1>>>(parts, total)
__global__ void some(const float* x, double* parts, int n) {
    const int first = blockIdx.x * 32 + threadIdx.x;
    double sum = 0;
    for (int i = first; i < n; i += 1024) sum += x[i];
    parts[first] = sum;
}

__global__ void rest(const double* parts, float* total) {
    double sum = 0;
    for (int i = 0; i < 1024; ++i) sum += parts[i];
    *total = sum;
}
