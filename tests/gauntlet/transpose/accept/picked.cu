// Tall, thin matrices get another configuration.
// kopt: tune ITEMS = 1, 4
// kopt: pick ITEMS = 4 if rows > 150 && cols < 20
// kopt: launch transpose<<<ceil_div(rows * cols, 64 * ITEMS), 64>>>(x, y, rows, cols)
__global__ void transpose(const int* x, int* y, int rows, int cols) {
    const int first = (blockIdx.x * 64 + threadIdx.x) * ITEMS;
    for (int i = first; i < min(first + ITEMS, rows * cols); ++i) y[i] = x[i % rows * cols + i / rows];
}
