// kopt: launch spmv<<<ceil_div(rows, 128), 128>>>(row_start, column, value, x, y, rows)
__global__ void spmv(const int* row_start, const int* column, const float* value, const float* x, float* y, int rows) {
    const int row = blockIdx.x * 128 + threadIdx.x;
    if (row >= rows) return;
    double sum = 0;
    for (int at = row_start[row]; at < row_start[row + 1]; ++at) sum += double(value[at]) * x[column[at]];
    y[row] = sum;
}
