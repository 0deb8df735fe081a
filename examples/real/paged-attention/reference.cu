// kopt: launch decode<<<ceil_div(seqs * heads, 32), 32>>>(q, keys, values, table, length, y, seqs, heads, most_pages)
__global__ void decode(const half* q, const half* keys, const half* values, const int* table, const int* length, half* y,
                       int seqs, int heads, int most_pages) {
    const int row = blockIdx.x * 32 + threadIdx.x, seq = row / heads;
    if (seq >= seqs) return;
    const auto place = [&](int t) { return ((size_t(table[seq * most_pages + t / 16]) * heads + row % heads) * 16 + t % 16) * 64; };
    const auto score = [&](int t) {
        double dot = 0;
        for (size_t d = 0, at = place(t); d < 64; ++d) dot += double(float(q[row * 64 + d])) * float(keys[at + d]);
        return dot / 8;
    };
    double top = -INFINITY, total = 0, sums[64] = {};
    for (int t = 0; t < length[seq]; ++t) top = fmax(top, score(t));
    for (int t = 0; t < length[seq]; ++t) {
        const double weight = exp(score(t) - top);
        total += weight;
        for (size_t d = 0, at = place(t); d < 64; ++d) sums[d] += weight * float(values[at + d]);
    }
    for (int d = 0; d < 64; ++d) y[row * 64 + d] = half(float(sums[d] / total));
}
