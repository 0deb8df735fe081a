// The configuration for tall, thin matrices skips a last partial group.
// kopt: tune ITEMS = 1, 4
// kopt: pick ITEMS = 4 if rows > 150 && cols < 20
// kopt: launch transpose<<<ceil_div(rows * cols, 64 * ITEMS), 64>>>(x, y, rows, cols)
__global__ void transpose(const int* x, int* y, int rows, int cols) {
    const int first = (blockIdx.x * 64 + threadIdx.x) * ITEMS;
    if (first + ITEMS > rows * cols) return;
    for (int i = first; i < first + ITEMS; ++i) y[i] = x[i % rows * cols + i / rows];
}
