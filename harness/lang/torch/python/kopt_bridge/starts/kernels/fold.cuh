// What only scales and shifts each column, as one factor and one term.
__global__ void fold($parameters, float* __restrict__ folded, int N) {
    const int col = blockIdx.x * blockDim.x + threadIdx.x;
    if (col >= N) return;
    const float sum0 = 0.0f;
    $elements
    folded[col] = $scale, folded[N + col] = $shift;
}
