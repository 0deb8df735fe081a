// Moves a tensor between its dense form and its strided one. Unused outer extents are 1.
//
// kopt: launch restride<<<min(ceil_div(count, 256), 4096), 256>>>(from, to, size, spread, count, e0, e1, e2, e3, e4, e5, s0, s1, s2, s3, s4, s5)
typedef unsigned long long u64;

template <class T> __device__ void move_one(const void* from, u64 source, void* to, u64 target) {
    static_cast<T*>(to)[target] = static_cast<const T*>(from)[source];
}

extern "C" __global__ void restride(const void* from, void* to, int size, bool spread, u64 count,
                                    u64 e0, u64 e1, u64 e2, u64 e3, u64 e4, u64 e5,
                                    u64 s0, u64 s1, u64 s2, u64 s3, u64 s4, u64 s5) {
    for (u64 dense = u64(blockIdx.x) * 256 + threadIdx.x; dense < count; dense += u64(gridDim.x) * 256) {
        u64 rest = dense, strided = 0;
        const auto take = [&](u64 extent, u64 stride) {
            if (extent > 1) strided += rest % extent * stride, rest /= extent;
        };
        take(e0, s0), take(e1, s1), take(e2, s2), take(e3, s3), take(e4, s4), take(e5, s5);
        const u64 source = spread ? dense : strided, target = spread ? strided : dense;
        if (size == 1) move_one<unsigned char>(from, source, to, target);
        if (size == 2) move_one<unsigned short>(from, source, to, target);
        if (size == 4) move_one<unsigned>(from, source, to, target);
        if (size == 8) move_one<u64>(from, source, to, target);
    }
}
