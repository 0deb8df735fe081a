// Two matrices as one operand, with 32 lines of each in turn.
struct Paired {
    static constexpr bool transposed = false, mapped = true;
    const void *first, *second;
    int first_start, second_start;
};
namespace kopt::products {
template <int LINES, int LOADERS> struct Loader<Half, Paired, LINES, LOADERS> {
    Paired maps;
    int start;

    __device__ __forceinline__ Loader(const Paired& operand, int first_line, int, int) : maps(operand), start(first_line / 2) {}
    template <int SHARERS> __device__ __forceinline__ void fetch(char* tile, int k, Barrier& full, int rank) const {
#pragma unroll
        for (int piece = 0; piece < LINES / 32; ++piece) {
            const void* map = piece % 2 ? maps.second : maps.first;
            const int line = start + piece / 2 * 32 + (piece % 2 ? maps.second_start : maps.first_start);
            if (SHARERS == 1) tma_load(tile + piece * 4096, map, full, k, line);
            else if (piece % SHARERS == rank) tma_multicast(tile + piece * 4096, map, full, k, line, SHARERS);
        }
    }
};
}  // namespace kopt::products
