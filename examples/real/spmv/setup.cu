// Turns random numbers into row starts. Rows grow longer towards the end, and each start moves by chance
// as far as the next one.
//
// kopt: launch make_rows<<<ceil_div(rows + 1, 256), 256>>>(row_start, rows, nnz)
__global__ void make_rows(int* row_start, int rows, int nnz) {
    const int row = blockIdx.x * 256 + threadIdx.x;
    const auto planned = [=](int r) { return int(double(r) / rows * (double(r) / rows) * nnz); };
    if (row == 0 || row == rows) row_start[row] = planned(row);
    else if (row < rows) row_start[row] = planned(row) + row_start[row] % (planned(row + 1) - planned(row) + 1);
}
