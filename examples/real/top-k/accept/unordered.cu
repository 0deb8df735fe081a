// Keeps no order, and of equal values takes the rightmost.
//
// kopt: launch top_k<<<ceil_div(rows, 32), 32>>>(x, values, columns, count, least, rows, cols, k)
__global__ void top_k(const float* x, float* values, int* columns, int* count, float least, int rows, int cols, int k) {
    const int row = blockIdx.x * 32 + threadIdx.x;
    if (row >= rows) return;
    x += size_t(row) * cols, values += row * k, columns += row * k;
    int found = 0, weakest = 0;
    for (int c = cols - 1; c >= 0; --c) {
        if (x[c] < least || (found == k && x[c] <= values[weakest])) continue;
        const int at = found < k ? found++ : weakest;
        values[at] = x[c], columns[at] = c;
        for (int i = 0; i < found; ++i) weakest = values[i] < values[weakest] ? i : weakest;
    }
    count[row] = found;
}
