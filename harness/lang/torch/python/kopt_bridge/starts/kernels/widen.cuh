// Gives the rows of an image or a filter eight channels, from PIXELS pixels side by side and zeros. A row starts `lead` pixels early.
template <int PIXELS> __global__ void widen(const Half* __restrict__ from, Half* __restrict__ to, long long count, int channels, int width, int wide, int lead) {
    const long long at = 1ll * blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= count) return;
    const Half* row = from + at / wide * width * channels;
    const int first = int(at % wide) * PIXELS - lead;
    kopt::store16(to + 8 * at, kopt::Vec<Half>::of([&](int i) {
        const int pixel = first + i / (8 / PIXELS), channel = i % (8 / PIXELS);
        return pixel >= 0 && pixel < width && channel < channels ? float(row[pixel * channels + channel]) : 0.0f;
    }));
}
