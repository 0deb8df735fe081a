// Eight neighbouring elements, at a 16-byte aligned address.
template <class T> struct Eight {
    kopt::Vec<T> vectors[sizeof(T) / 2];
    __device__ __forceinline__ float operator[](int i) const { return vectors[i / kopt::Vec<T>::size][i % kopt::Vec<T>::size]; }
};
template <bool ONCE = false, class T> __device__ __forceinline__ Eight<T> load8(const T* from) {
    Eight<T> eight;
#pragma unroll
    for (int v = 0; v < int(sizeof(T)) / 2; ++v) eight.vectors[v] = kopt::load16<ONCE>(from + 4 * v);
    return eight;
}
template <> struct Eight<bool> {
    uint2 bytes;
    __device__ __forceinline__ float operator[](int i) const { return (i < 4 ? bytes.x : bytes.y) >> i % 4 * 8 & 255 ? 1.0f : 0.0f; }
};
template <bool = false> __device__ __forceinline__ Eight<bool> load8(const bool* from) { return {*reinterpret_cast<const uint2*>(from)}; }
template <class T> __device__ __forceinline__ void store8(T* to, const float (&values)[8]) {
#pragma unroll
    for (int v = 0; v < int(sizeof(T)) / 2; ++v) kopt::store16(to + 4 * v, kopt::Vec<T>::of([&](int i) { return values[4 * v + i]; }));
}
__device__ __forceinline__ int ceil_div(int a, int b) { return (a + b - 1) / b; }
