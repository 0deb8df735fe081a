// kopt: launch plain<<<rows, 1>>>(x, order, w, y, least, rows, cols, ld)
extern "C" __global__ void plain(const float* x, const int* order, const float* w, float* y, float least, int rows,
                                 int cols, int ld) {
    const int r = blockIdx.x;
    for (int c = 0; c < cols; ++c) y[r * (cols + 3) + c] = fmaxf(2 * w[c] * x[order[r] * ld + c], least);
}
