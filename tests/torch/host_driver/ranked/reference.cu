// kopt: launch forward<<<rows, 1>>>(x, limit, above, count, rows, cols)
extern "C" __global__ void forward(const int* x, const int* limit, int* above, int* count, int rows, int cols) {
    const int r = blockIdx.x;
    int found = 0;
    for (int c = 0; c < cols; ++c) {
        if (x[r * (cols + 2) + c] > limit[r]) above[r * (cols + 1) + found++] = x[r * (cols + 2) + c];
    }
    count[r] = found;
}
