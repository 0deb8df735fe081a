// kopt: launch histogram<<<1, 1>>>(x, counts, n)
extern "C" __global__ void histogram(const unsigned char* x, int* counts, int n) {
    for (int bin = 0; bin < 256; ++bin) counts[bin] = 0;
    for (int i = 0; i < n; ++i) ++counts[x[i]];
}
