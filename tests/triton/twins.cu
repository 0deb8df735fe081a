// What the stand-in driver runs in place of Triton's cubins, with the parameters that those have on sm_90.
// Triton adds two to each: the launch's global scratch, and its profiler's.
static bool is_first(const char* name, const void* profiler) {
    if (profiler) std::abort();
    if (!blockIdx.x && !threadIdx.x) std::fprintf(stderr, "shape %s %u %u\n", name, blockDim.x, sharedBytes);
    return !threadIdx.x;
}

extern "C" __global__ void scale_tile(CUtensorMap tile, int extent0, int extent1, long stride0, long stride1, float* scaled, float a, int rows,
                                      int cols, void* scratch, void* profiler) {
    const auto [address, width, height, pitch, box_width, box_height] = reinterpret_cast<cuuint64_t (&)[6]>(tile);
    if (scratch || width != extent1 || height != extent0 || pitch != 4 * stride0 || stride1 != 1 || 64 % box_width || box_height != 8) std::abort();
    if (!is_first("scale_tile", profiler)) return;
    for (int row = blockIdx.x * 8; row < rows && row < blockIdx.x * 8 + 8; ++row) {
        for (int column = 0; column < cols; ++column) scaled[row * cols + column] = a * ((float*)address)[row * stride0 + column];
    }
}

// Each of its two descriptors takes 128 bytes of its block's scratch.
extern "C" __global__ void shift_tile(float* scaled, float* y, long step, int rows, int cols, char* scratch, void* profiler) {
    if (!is_first("shift_tile", profiler)) return;
    if (size_t(scratch) % 16) std::abort();
    std::memset(scratch + blockIdx.x * 256, 0xFF, 256);
    for (int at = blockIdx.x * 8 * cols; at < rows * cols && at < (blockIdx.x + 1) * 8 * cols; ++at) y[at] = scaled[at] + step;
}

extern "C" __global__ void halve(float* weight, float* halved, void*, void* profiler) {
    if (!is_first("halve", profiler)) return;
    for (int at = 0; at < 256; ++at) halved[at] = 0.5f * weight[at];
}

extern "C" __global__ void product(float* x, float* halved, float* out, void*, void* profiler) {
    if (!is_first("product", profiler)) return;
    for (int column = 0; column < 8; ++column) {
        float& sum = out[blockIdx.x * 8 + column] = 0;
        for (int k = 0; k < 32; ++k) sum += x[blockIdx.x * 32 + k] * halved[column * 32 + k];
    }
}
