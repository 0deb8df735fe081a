// kopt: launch cross_entropy<<<rows, 1>>>(x, target, loss, rows, cols)
extern "C" __global__ void cross_entropy(const float* x, const int* target, float* loss, int rows, int cols) {
    x += size_t(blockIdx.x) * cols;
    double top = x[0], total = 0.0;
    for (int c = 1; c < cols; ++c) top = fmax(top, double(x[c]));
    for (int c = 0; c < cols; ++c) total += exp(x[c] - top);
    loss[blockIdx.x] = float(top - x[target[blockIdx.x]] + log(total));
}
