// One thread per output, which resizes all 27 values that it needs.
//
// kopt: launch preprocess<<<ceil_div(batch * 3 * out_h * out_w, 256), 256>>>(image, colour, taps, out, batch, in_h, in_w, out_h, out_w)
extern "C" __global__ void preprocess(const unsigned char* image, const float* colour, const float* taps,
                                      float* out, int batch, int in_h, int in_w, int out_h, int out_w) {
    const size_t i = size_t(blockIdx.x) * 256 + threadIdx.x, picture = i / out_w / out_h / 3;
    if (picture >= batch) return;
    const int x = i % out_w, y = i / out_w % out_h, channel = i / out_w / out_h % 3;
    const auto source = [](int to, int out_n, int in_n) {
        return fmaxf(fmaf(float(in_n) / out_n, min(max(to, 0), out_n - 1) + 0.5f, -0.5f), 0.0f);
    };
    float sum = 0;
    for (int tap = 0; tap < 9; ++tap) {
        const float sy = source(y + tap / 3 - 1, out_h, in_h), sx = source(x + tap % 3 - 1, out_w, in_w);
        const int top = sy, left = sx;
        const float down = sy - top, right = sx - left;
        for (int c = 0; c < 3; ++c) {
            const auto at = [&](int row, int col) {
                return image[((picture * in_h + min(row, in_h - 1)) * in_w + min(col, in_w - 1)) * 3 + c];
            };
            const auto line = [&](int row) { return (1 - right) * at(row, left) + right * at(row, left + 1); };
            const float resized = (1 - down) * line(top) + down * line(top + 1);
            sum += (resized / 255 - 0.45f) / 0.225f * colour[channel * 3 + c] * taps[channel * 9 + tap];
        }
    }
    out[i] = sum;
}
