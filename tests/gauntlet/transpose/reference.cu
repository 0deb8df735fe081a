// kopt: launch transpose<<<rows, 1>>>(x, y, rows, cols)
extern "C" __global__ void transpose(const int* x, int* y, int rows, int cols) {
    for (int c = 0; c < cols; ++c) y[c * rows + blockIdx.x] = x[blockIdx.x * cols + c];
}
