// Eight lanes share a row.
//
// kopt: launch spmv<<<ceil_div(rows, 16), 128>>>(row_start, column, value, x, y, rows)
__global__ void spmv(const int* row_start, const int* column, const float* value, const float* x, float* y, int rows) {
    const int row = blockIdx.x * 16 + threadIdx.x / 8, lane = threadIdx.x % 8;
    const int start = row < rows ? row_start[row] : 0, end = row < rows ? row_start[row + 1] : 0;
    float sum = 0;
    for (int at = start + lane; at < end; at += 8) sum += value[at] * x[column[at]];
    for (int step = 4; step > 0; step /= 2) sum += __shfl_down_sync(~0u, sum, step, 8);
    if (row < rows && lane == 0) y[row] = sum;
}
