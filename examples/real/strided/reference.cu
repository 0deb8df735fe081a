// kopt: launch scale_keys<<<ceil_div(tokens * heads * dim, 256), 256>>>(k, gain, y, tokens, heads * dim, dim, ld, pad)
__global__ void scale_keys(const half* k, const half* gain, half* y, int tokens, int width, int dim, int ld, int pad) {
    const size_t i = size_t(blockIdx.x) * 256 + threadIdx.x, token = i / width, c = i % width;
    if (token < tokens) y[token * (width + pad) + c] = half(float(k[token * ld + c]) * float(gain[c % dim]));
}
