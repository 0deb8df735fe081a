// One warp for each row, with the project's own header.
//
// kopt: launch by_warp<<<ceil_div(rows, 4), 128>>>(x, residual, gain, bias, y, Shape{rows, cols}, epsilon, limit)
#include <kopt.cuh>
#include <normkit/common.cuh>

__global__ void by_warp(const float* x, const float* residual, const float* gain, const float* bias, float* y,
                        normkit::Shape shape, float epsilon, float limit) {
    const int row = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x % 32, cols = shape.cols;
    if (row >= shape.rows) return;
    x += shape.offset(row), residual += shape.offset(row), y += shape.offset(row);
    float sum = 0, squares = 0;
    for (int c = lane; c < cols; c += 32) sum += x[c] + residual[c];
    const float mean = kopt::warp_reduce(sum) / cols;
    for (int c = lane; c < cols; c += 32) squares += (x[c] + residual[c] - mean) * (x[c] + residual[c] - mean);
    const float scale = rsqrtf(kopt::warp_reduce(squares) / cols + epsilon);
    for (int c = lane; c < cols; c += 32)
        y[c] = fminf(fmaxf((x[c] + residual[c] - mean) * scale * gain[c] + bias[c], -limit), limit);
}
