// Cooperative groups: the block, and tiles of up to a warp.
#pragma once

namespace cooperative_groups {

struct thread_block {
    static void sync(KOPT_LINE) { __syncthreads(line); }
    static unsigned thread_rank() { return kopt_thread(); }
    static unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
    static unsigned size() { return num_threads(); }
    static dim3 group_index() { return blockIdx; }
    static dim3 thread_index() { return threadIdx; }
    static dim3 dim_threads() { return blockDim; }
    static dim3 group_dim() { return blockDim; }
};

template <unsigned Size, class Parent = void> class thread_block_tile {
    static_assert(Size <= 32, "kopt_unsupported: a tile larger than a warp");
    unsigned parent_size;

    static unsigned first() { return kopt_detail::lane() / Size * Size; }
    static unsigned mask() { return ~0u >> (32 - Size) << first(); }

public:
    explicit thread_block_tile(unsigned parent_size) : parent_size(parent_size) {}
    template <class Other> thread_block_tile(const thread_block_tile<Size, Other>& other) : parent_size(other.meta_group_size() * Size) {}

    static constexpr unsigned num_threads() { return Size; }
    static constexpr unsigned size() { return Size; }
    static unsigned thread_rank() { return kopt_thread() % Size; }
    unsigned meta_group_rank() const { return kopt_thread() % parent_size / Size; }
    unsigned meta_group_size() const { return (parent_size + Size - 1) / Size; }

    static void sync(KOPT_LINE) { __syncwarp(mask(), line); }
    template <class T> static T shfl(T x, int rank, KOPT_LINE) { return __shfl_sync(mask(), x, rank, Size, line); }
    template <class T> static T shfl_up(T x, unsigned by, KOPT_LINE) { return __shfl_up_sync(mask(), x, by, Size, line); }
    template <class T> static T shfl_down(T x, unsigned by, KOPT_LINE) { return __shfl_down_sync(mask(), x, by, Size, line); }
    template <class T> static T shfl_xor(T x, unsigned by, KOPT_LINE) { return __shfl_xor_sync(mask(), x, by, Size, line); }
    static int any(int vote, KOPT_LINE) { return __any_sync(mask(), vote, line); }
    static int all(int vote, KOPT_LINE) { return __all_sync(mask(), vote, line); }
    static unsigned ballot(int vote, KOPT_LINE) { return __ballot_sync(mask(), vote, line) >> first(); }
    template <class T> static unsigned match_any(T x, KOPT_LINE) { return __match_any_sync(mask(), x, line) >> first(); }
};

inline thread_block this_thread_block() { return {}; }
template <unsigned Size, class Parent> inline thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
    return thread_block_tile<Size, Parent>(parent.size());
}
template <class Group> inline void sync(const Group& group, KOPT_LINE) { group.sync(line); }

#define KOPT_OPERATOR(name, formula) template <class T> struct name { T operator()(T a, T b) const { return formula; } };
KOPT_OPERATOR(plus, a + b) KOPT_OPERATOR(less, b < a ? b : a) KOPT_OPERATOR(greater, a < b ? b : a)
KOPT_OPERATOR(bit_and, a & b) KOPT_OPERATOR(bit_or, a | b) KOPT_OPERATOR(bit_xor, a ^ b)

template <class Tile, class T, class Op> inline T reduce(const Tile& tile, T x, Op op, KOPT_LINE) {
    for (unsigned step = tile.size() / 2; step > 0; step /= 2) x = op(x, tile.shfl_xor(x, step, line));
    return x;
}

template <class Tile, class T, class Op = plus<T>> inline T inclusive_scan(const Tile& tile, T x, Op op = {}, KOPT_LINE) {
    for (unsigned step = 1; step < tile.size(); step *= 2) {
        const T before = tile.shfl_up(x, step, line);
        if (tile.thread_rank() >= step) x = op(before, x);
    }
    return x;
}

template <class Tile, class T, class Op = plus<T>> inline T exclusive_scan(const Tile& tile, T x, Op op = {}, KOPT_LINE) {
    const T before = tile.shfl_up(inclusive_scan(tile, x, op, line), 1, line);
    return tile.thread_rank() == 0 ? T() : before;
}

}  // namespace cooperative_groups
