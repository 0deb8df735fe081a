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

using Size = unsigned long long;

// The types are float, double, half and bfloat16.
__device__ double element(const void* data, Size type, Size index) {
    if (type == 0) return static_cast<const float*>(data)[index];
    if (type == 1) return static_cast<const double*>(data)[index];
    const unsigned short bits = static_cast<const unsigned short*>(data)[index];
    float value = __uint_as_float(unsigned(bits) << 16);
    if (type == 2) asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

// Cuts rows into parts of at most `most` elements, and gives each to a warp as visit(part, row, a lane's first, end).
template <class Visit> __device__ void each_part(Size rows, Size length, Size most, Visit visit) {
    const Size parts = (length + most - 1) / most, warps = 1ull * gridDim.x * blockDim.x / 32;
    for (Size part = (1ull * blockIdx.x * blockDim.x + threadIdx.x) / 32; part < rows * parts; part += warps) {
        const Size row = part / parts, first = part % parts * most;
        visit(part, row, row * length + first + threadIdx.x % 32, row * length + min(first + most, length));
    }
}

// Each part's sum of the finite squares of a, or of a - b. It counts the values that are not finite.
extern "C" __global__ void row_squares(const void* a, const void* b, double* sums, Size, Size type, Size rows, Size length, Size most, Size* count) {
    Size found = 0;
    each_part(rows, length, most, [&](Size part, Size, Size first, Size end) {
        double sum = 0.0;
        for (Size i = first; i < end; i += 32) {
            const double value = element(a, type, i) - (b ? element(b, type, i) : 0.0);
            if (isfinite(value * value)) sum += value * value;
            found += !isfinite(value);
        }
        for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_xor_sync(0xffffffff, sum, apart);
        if (threadIdx.x % 32 == 0) sums[part] = sum;
    });
    if (found) atomicAdd(count, found);
}

// Counts the errors that are not finite, or are over their limit. It rounds as the host does, with no fused multiply-add.
extern "C" __global__ void all_close(const void* got, const void* want, const double* atol, double rtol, Size type, Size rows, Size length, Size most, Size* count) {
    Size found = 0;
    each_part(rows, length, most, [&](Size, Size row, Size first, Size end) {
        for (Size i = first; i < end; i += 32) {
            const double wanted = element(want, type, i), error = fabs(element(got, type, i) - wanted);
            found += !(isfinite(error) && error <= atol[row] + __dmul_rn(rtol, fabs(wanted)));
        }
    });
    if (found) atomicAdd(count, found);
}
