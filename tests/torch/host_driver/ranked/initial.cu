// It agrees with the reference only after the set-up, within the valid length and in canonical form.
// kopt: launch backward<<<rows, 1>>>(x, limit, above, count, rows, cols)
extern "C" __global__ void backward(const int* x, const int* limit, int* above, int* count, int rows, int cols) {
    const int r = blockIdx.x, least = limit[r] % (rows * cols) + 1;
    int found = 0;
    for (int c = cols; c--;) above[r * (cols + 1) + c] = 7;
    for (int c = cols; c--;) {
        if (x[r * (cols + 2) + c] >= least) above[r * (cols + 1) + found++] = x[r * (cols + 2) + c];
    }
    count[r] = found;
}
