// Largest first, and of equal values the leftmost.
//
// kopt: launch top_k<<<ceil_div(rows, 32), 32>>>(x, values, columns, count, least, rows, cols, k)
__global__ void top_k(const float* x, float* values, int* columns, int* count, float least, int rows, int cols, int k) {
    const int row = blockIdx.x * 32 + threadIdx.x;
    if (row >= rows) return;
    x += size_t(row) * cols, values += row * k, columns += row * k;
    int found = 0;
    for (int c = 0; c < cols; ++c) {
        if (x[c] < least || (found == k && x[c] <= values[k - 1])) continue;
        int at = found < k ? found++ : k - 1;
        for (; at > 0 && values[at - 1] < x[c]; --at) values[at] = values[at - 1], columns[at] = columns[at - 1];
        values[at] = x[c], columns[at] = c;
    }
    count[row] = found;
}
