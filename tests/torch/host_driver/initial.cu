// It goes wrong if a field is misplaced, if `doubled` is zeroed too late or not at all, or if `twice` runs twice.
// kopt: scratch float doubled[cols] zeroed
// kopt: prepare twice<<<ceil_div(cols, 8), 8>>>(w, doubled, cols)
// kopt: launch gather<<<min(rows, 4), 8>>>({-3, x, least, {rows, cols}, doubled, ld, nullptr, order, y}, {}, nullptr)
struct Tag {};

struct Job {
    signed char minus_pad;
    const float* x;
    double least;
    struct { short rows; int cols; } size;
    const float* doubled;
    unsigned char ld;
    const float* bias;
    const int* order;
    float* y;
};

extern "C" __global__ void twice(const float* w, float* doubled, int cols) {
    const int c = blockIdx.x * blockDim.x + threadIdx.x;
    if (c < cols) doubled[c] += 2 * w[c];
}

extern "C" __global__ void gather(Job job, Tag, const int* mask) {
    if (job.bias || mask) return;
    const int cols = job.size.cols;
    for (int r = blockIdx.x; r < job.size.rows; r += gridDim.x) {
        for (int c = threadIdx.x; c < cols; c += blockDim.x) {
            job.y[r * (cols - job.minus_pad) + c] = fmaxf(job.doubled[c] * job.x[job.order[r] * job.ld + c], float(job.least));
        }
    }
}
