// Each thread takes two neighbours, with one load where they are aligned.
//
// kopt: launch scale_keys<<<ceil_div(tokens * heads * dim / 2, 256), 256>>>(k, gain, y, tokens, heads * dim, dim, ld, pad)
__global__ void scale_keys(const half* k, const half* gain, half* y, int tokens, int width, int dim, int ld, int pad) {
    const int pair = blockIdx.x * 256 + threadIdx.x, token = pair / (width / 2), c = pair % (width / 2) * 2;
    if (token >= tokens) return;
    const half* from = k + size_t(token) * ld + c;
    const bool aligned = size_t(from) % 4 == 0;
    const half2 both = aligned ? *reinterpret_cast<const half2*>(from) : __halves2half2(from[0], from[1]);
    half* to = y + size_t(token) * (width + pad) + c;
    to[0] = both.x * gain[c % dim], to[1] = both.y * gain[c % dim + 1];
}
