// kopt: launch tiles_plain<<<rows, cols>>>(x, y, a, step, cols)
extern "C" __global__ void tiles_plain(const float* x, float* y, float a, int step, int cols) {
    y[blockIdx.x * cols + threadIdx.x] = a * x[blockIdx.x * cols + threadIdx.x] + step;
}
