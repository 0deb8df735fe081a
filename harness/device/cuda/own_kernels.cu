// The harness's own kernels.

// Reads a buffer larger than L2, which evicts what was there and leaves no dirty lines behind.
// The buffer holds zeros, so the store never happens, but the compiler cannot know that.
extern "C" __global__ void sweep(uint4* buffer, unsigned long long bytes) {
    const unsigned long long step = 1ull * gridDim.x * blockDim.x;
    unsigned seen = 0;
    for (unsigned long long i = 1ull * blockIdx.x * blockDim.x + threadIdx.x; i < bytes / 16; i += step) {
        const uint4 v = buffer[i];
        seen |= v.x | v.y | v.z | v.w;
    }
    if (seen) buffer[0].x = seen;
}

// Lowers *first to the offset of the first byte at which a and b differ.
extern "C" __global__ void first_difference(const unsigned char* a, const unsigned char* b,
                                            unsigned long long bytes, unsigned long long* first) {
    const bool aligned = ((unsigned long long)a | (unsigned long long)b) % 16 == 0;
    const unsigned long long step = 16ull * gridDim.x * blockDim.x;
    for (unsigned long long at = 16ull * (blockIdx.x * blockDim.x + threadIdx.x); at < bytes; at += step) {
        if (aligned && at + 16 <= bytes) {
            const uint4 p = *reinterpret_cast<const uint4*>(a + at), q = *reinterpret_cast<const uint4*>(b + at);
            if (p.x == q.x && p.y == q.y && p.z == q.z && p.w == q.w) continue;
        }
        for (unsigned long long i = at; i < at + 16 && i < bytes; ++i) {
            if (a[i] != b[i]) {
                atomicMin(first, i);
                return;
            }
        }
    }
}

// Fills as much shared memory as a block can have. It keeps its contents from one launch to the next.
extern "C" __global__ void poison_shared(unsigned long long pattern, unsigned long long bytes) {
    extern __shared__ unsigned long long words[];
    for (unsigned i = threadIdx.x; i < bytes / 8; i += blockDim.x) static_cast<volatile unsigned long long*>(words)[i] = pattern;
}
