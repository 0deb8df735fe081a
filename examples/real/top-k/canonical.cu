// Sorts a row's values. Its columns become 1 where they are distinct and hold their value, and otherwise -1.
//
// kopt: launch canonical<<<ceil_div(rows, 32), 32>>>(x, values, columns, count, rows, cols, k)
__global__ void canonical(const float* x, float* values, int* columns, const int* count, int rows, int cols, int k) {
    const int row = blockIdx.x * 32 + threadIdx.x;
    if (row >= rows) return;
    x += size_t(row) * cols, values += row * k, columns += row * k;
    const int found = min(count[row], k);
    for (int i = found - 1; i >= 0; --i) {
        bool holds = 0 <= columns[i] && columns[i] < cols && x[columns[i]] == values[i];
        for (int j = 0; j < i; ++j) holds &= columns[j] != columns[i];
        columns[i] = holds ? 1 : -1;
    }
    for (int i = 1; i < found; ++i) {
        const float value = values[i];
        int at = i;
        for (; at > 0 && values[at - 1] < value; --at) values[at] = values[at - 1];
        values[at] = value;
    }
}
