// ---- A product's main loop: sums[row][col] = the sum over k of a(row, k) b(col, k).
//
// T is __half, __nv_bfloat16, Tf32, E4m3, E5m2 or Int8. The grid is one-dimensional, and of any size: blocks loop over tiles.
namespace kopt::products {

// Tiles that do not fill a last wave of blocks are cut along k into at most `parts`, which is stream-K. A grid of
// `parts` blocks for each tile makes that split-K. The last part to end adds them up, always in the same order.
struct Split {
    int parts = 1;
    // 2 * blocks * ROWS * COLS words.
    void* partials = nullptr;
    // 8 * blocks, zeroed. They are zero again afterwards.
    unsigned* counters = nullptr;
};

struct Work {
    int rows, cols, depth, batches = 1;
    Split split = {};
};

// Eight sums of one row, from a column that is a multiple of 8. A thread gets its places of a row in a tile
// one after another, and `last` marks the end of them, so that it can reduce along the row.
struct Place {
    int row, col, batch;
    bool last;
};

// ---- Operands. A line is a row of a, or a column of the result for b. They come in aligned pieces of 16 bytes,
// which run along k or, if TRANSPOSED, along the lines. Only 16-bit operands can be TRANSPOSED.

template <class E, bool TRANSPOSED> struct Matrix {
    static constexpr bool transposed = TRANSPOSED, mapped = false;
    const E* data;
    long long stride, batch_stride;

    KOPT_FN void open(int batch) { data += batch * batch_stride; }
    KOPT_FN const E* line(int index) const { return data + (TRANSPOSED ? index : index * stride); }
    KOPT_FN long long depth(int k) const { return TRANSPOSED ? k * stride : k; }
    KOPT_FN void put(char* to, const E* line, long long depth, bool inside) const { cp_async(to, line + depth, inside); }
};

template <class F, bool TRANSPOSED, bool COPIED> struct Pieces {
    static constexpr bool transposed = TRANSPOSED, mapped = false;
    F piece;
    int batch;

    KOPT_FN void open(int index) { batch = index; }
    KOPT_FN int line(int index) const { return index; }
    KOPT_FN int depth(int k) const { return k; }
    KOPT_FN void put(char* to, int line, int k, bool inside) const {
        if constexpr (COPIED) {
            const void* from = piece(line, k, batch);
            cp_async(to, from, inside && from);
        } else {
            const uint4 value = bit_cast<uint4>(piece(line, k, batch));
            *reinterpret_cast<uint4*>(to) = inside ? value : make_uint4(0, 0, 0, 0);
        }
    }
};

// Row-major, with a row for each line or, if TRANSPOSED, for each k.
template <bool TRANSPOSED = false, class E> KOPT_FN Matrix<E, TRANSPOSED> matrix(const E* data, long long stride, long long batch_stride = 0) {
    return {data, stride, batch_stride};
}
// address(line, k, batch) is where a piece lies in global memory, or nullptr for zeros.
template <bool TRANSPOSED = false, class F> KOPT_FN Pieces<F, TRANSPOSED, true> gathered(F address) { return {address, 0}; }
// value(line, k, batch) is any 16 bytes, such as a Vec or a uint4: any prologue. It is asked only for pieces that start inside the operand.
template <bool TRANSPOSED = false, class F> KOPT_FN Pieces<F, TRANSPOSED, false> computed(F value) { return {value, 0}; }

// ---- What both loops share

template <class T> struct Sums { using Type = float; static constexpr bool restart = sizeof(T) == 1; };
template <> struct Sums<Int8> { using Type = int; static constexpr bool restart = false; };
template <class V> KOPT_FN V some();
struct Nothing { KOPT_FN Nothing operator()(Place) const { return {}; } };

// 64 lines of 128 bytes, or 64 k of 64 lines.
constexpr int PANEL_BYTES = 8192;

// One thread's share of filling an operand's tile, step by step. Lines past the end repeat the last, and their sums are dropped.
template <class T, class Source, int LINES, int THREADS> struct Loader {
    static constexpr bool TURNED = Source::transposed;
    static_assert(!TURNED || sizeof(T) == 2, "only 16-bit operands can be transposed");
    static constexpr int AT_ONCE = THREADS / 8, COUNT = LINES / (TURNED ? 64 : AT_ONCE), DEPTHS = TURNED ? 64 / AT_ONCE : 1;
    Source source;
    decltype(some<Source>().line(0)) lines[COUNT];
    int row, piece;

    KOPT_FN Loader(const Source& operand, int first, int extent, int batch) : source(operand), row(threadIdx.x % THREADS / 8), piece(threadIdx.x % 8) {
        source.open(batch);
#pragma unroll
        for (int i = 0; i < COUNT; ++i)
            lines[i] = source.line(TURNED ? min(first + 64 * i + 8 * piece, (extent - 1) / 8 * 8) : min(first + row + AT_ONCE * i, extent - 1));
    }
    KOPT_FN void fetch(char* tile, int first_k, int extent) const {
#pragma unroll
        for (int d = 0; d < DEPTHS; ++d) {
            const int k = first_k + (TURNED ? row + AT_ONCE * d : piece * int(16 / sizeof(T)));
            const auto depth = source.depth(k < extent ? k : 0);
#pragma unroll
            for (int i = 0; i < COUNT; ++i)
                source.put(tile + swizzled(row, 8 * piece) + (TURNED ? PANEL_BYTES * i + 128 * AT_ONCE * d : 128 * AT_ONCE * i), lines[i], depth, k < extent);
        }
    }
};

// Some steps of one tile. A step is 128 bytes of k.
struct Task {
    int tile, top, left, batch, first, steps;
};

// Which tasks are whose. A worker is a cluster, whose blocks lie one below the other.
template <class T, int ROWS, int COLS, int CLUSTER> struct Schedule {
    static constexpr int STEP = 128 / sizeof(T), GROUP = 8;
    Work work;
    int worker, workers, rank, down, across, depth, whole, shared_steps, sharers;

    KOPT_FN explicit Schedule(const Work& given) : work(given), worker(blockIdx.x / CLUSTER), workers(gridDim.x / CLUSTER), rank(blockIdx.x % CLUSTER) {
        down = (work.rows + ROWS * CLUSTER - 1) / (ROWS * CLUSTER), across = (work.cols + COLS - 1) / COLS, depth = max((work.depth + STEP - 1) / STEP, 1);
        const int tiles = down * across * work.batches, shared = work.split.parts > 1 ? tiles % workers : 0;
        whole = tiles - shared, shared_steps = shared * depth, sharers = min(workers, shared * min(work.split.parts, depth));
    }
    // The steps of the shared tiles are counted on end, and dealt out in equal stretches.
    KOPT_FN int start_of(int sharer) const { return sharer < sharers ? int(1ll * sharer * shared_steps / sharers) : shared_steps; }
    KOPT_FN int owner_of(int step) const { return int(((step + 1ll) * sharers - 1) / shared_steps); }

    template <class F> KOPT_FN void for_each(F run) const {
        const int end = start_of(worker + 1);
        for (int next = worker, at = start_of(worker); next < whole || at < end;) {
            int tile = next, first = 0, steps = depth;
            if (next < whole) next += workers;
            else tile = whole + at / depth, first = at % depth, steps = min(depth - first, end - at), at += steps;
            // Tiles go down GROUP rows before they move right, so that neighbours share operands in L2.
            const int index = tile % (down * across), above = index / (GROUP * across) * GROUP, within = index % (GROUP * across), height = min(GROUP, down - above);
            run(Task{tile, ((above + within % height) * CLUSTER + rank) * ROWS, within / height * COLS, tile / (down * across), first, steps});
        }
    }

    // Whether this warp now has its part of the tile's whole sums. No warp waits for another.
    template <class Total, int STRIPS, int COUNT> KOPT_FN bool complete(Total (&sums)[STRIPS][COUNT], const Task& task, int warp) const {
        if (work.split.parts <= 1 || task.steps == depth) return true;
        struct Four { Total sum[4]; };
        const int tile = task.tile - whole, from = owner_of(tile * depth), to = owner_of(tile * depth + depth - 1), lane = threadIdx.x % 32;
        // A stretch lies in at most two tiles.
        const auto slot = [&](int sharer) {
            const size_t index = (2 * sharer + (start_of(sharer) < tile * depth)) * CLUSTER + rank;
            return static_cast<uint4*>(work.split.partials) + index * (ROWS * COLS / 4) + warp * (STRIPS * COUNT * 8) + lane;
        };
        uint4* mine = slot(worker);
#pragma unroll
        for (int i = 0; i < STRIPS * COUNT; i += 4) {
            const Total* four = &sums[i / COUNT][i % COUNT];
            mine[8 * i] = bit_cast<uint4>(Four{{four[0], four[1], four[2], four[3]}});
        }
        __threadfence();
        __syncwarp();
        const int before = lane == 0 ? atomicInc(work.split.counters + (tile * CLUSTER + rank) * 8 + warp, to - from) : 0;
        if (__shfl_sync(0xffffffff, before, 0) != to - from) return false;
        __threadfence();
        __syncwarp();
#pragma unroll
        for (int i = 0; i < STRIPS * COUNT; ++i) sums[i / COUNT][i % COUNT] = 0;
#pragma unroll 1
        for (int sharer = from; sharer <= to; ++sharer) {
            const uint4* theirs = slot(sharer);
#pragma unroll
            for (int i = 0; i < STRIPS * COUNT; i += 4) {
                const Four four = bit_cast<Four>(__ldcg(theirs + 8 * i));
#pragma unroll
                for (int j = 0; j < 4; ++j) sums[i / COUNT][i % COUNT + j] += four.sum[j];
            }
        }
        return true;
    }
};

template <class Store, class Total, class Got> KOPT_FN void hand_over(Store& store, Place at, const Total (&sums)[8], const Got& got) { store(at, sums, got); }
template <class Store, class Total> KOPT_FN void hand_over(Store& store, Place at, const Total (&sums)[8], Nothing) { store(at, sums); }

// The epilogue of a warp's strips of 16 rows, which lie PITCH rows apart, with sums as wgmma has them. Its reads may hold
// EARLY registers while the tile is multiplied, and LATE ones after that. They also take those that stored sums leave.
template <int PITCH, int STRIPS, int COUNT, int EARLY, int LATE, class Read> struct Epilogue {
    using Got = decltype(some<Read>()(Place{}));
    static constexpr int PER_ROW = COUNT / 16, PLACES = STRIPS * 2 * PER_ROW, WORDS = (sizeof(Got) + 3) / 4;
    static constexpr int BEFORE = EARLY / WORDS, AHEAD = LATE > WORDS ? LATE / WORDS : 1, PACE = WORDS <= 9 ? 2 : 1;
    static_assert(EARLY <= LATE, "no read is made twice");
    Read& read;
    int rows, cols, top, left, batch;
    Got got[PLACES];

    KOPT_FN Epilogue(Read& reader, const Work& work, int first_row, int first_col, int of_batch)
        : read(reader), rows(work.rows), cols(work.cols), top(first_row + threadIdx.x % 32 / 4), left(first_col + threadIdx.x % 4 * 8), batch(of_batch) {
        fetch(0, BEFORE);
    }
    KOPT_FN Place place(int n) const {
        const int col = left + n % PER_ROW * 32;
        return {top + n / (2 * PER_ROW) * PITCH + n / PER_ROW % 2 * 8, col, batch, n % PER_ROW == PER_ROW - 1 || col + 32 >= cols};
    }
    KOPT_FN void fetch(int first, int count) {
#pragma unroll
        for (int n = first; n < first + count; ++n) {
            const Place at = place(n);
            if (n < PLACES) got[n] = read(Place{min(at.row, rows - 1), at.col < cols ? at.col : 0, batch, at.last});
        }
    }
    // Four lanes each have a pair of every 8 columns. They swap until each has all of one 8.
    template <class Total> static KOPT_FN void collect(Total (&eight)[8], const Total (&sums)[STRIPS][COUNT], int n) {
#pragma unroll
        for (int i = 0; i < 8; ++i) eight[i] = sums[n / (2 * PER_ROW)][n % PER_ROW * 16 + n / PER_ROW % 2 * 2 + i / 2 * 4 + i % 2];
#pragma unroll
        for (int swap = 0; swap < 16; ++swap) {
            const int bit = 1 + swap / 8, low = swap % 8, high = low + 2 * bit;
            if (low & 2 * bit) continue;
            const Total taken = __shfl_xor_sync(0xffffffff, threadIdx.x & bit ? eight[low] : eight[high], bit);
            eight[low] = threadIdx.x & bit ? taken : eight[low], eight[high] = threadIdx.x & bit ? eight[high] : taken;
        }
    }
    template <bool LEAN, class Total, class Store> KOPT_FN void finish(const Total (&sums)[STRIPS][COUNT], Store& store) {
        fetch(BEFORE, AHEAD - BEFORE);
        // With no test between them, the places' instructions overlap. That takes a second copy of the code, unless LEAN.
        const Place corner = place(PLACES - 1);
        if (!LEAN && __all_sync(0xffffffff, corner.row < rows && corner.col < cols)) store_all<true>(sums, store);
        else store_all<false>(sums, store);
    }
    template <bool INSIDE, class Total, class Store> KOPT_FN void store_all(const Total (&sums)[STRIPS][COUNT], Store& store) {
        Total eights[PLACES][8];
        collect(eights[0], sums, 0);
#pragma unroll
        for (int n = 0; n < PLACES; ++n) {
            if (n + 1 < PLACES) collect(eights[n + 1], sums, n + 1);
            const Place at = place(n);
            if (INSIDE || (at.row < rows && at.col < cols)) hand_over(store, at, eights[n], got[n]);
            fetch(AHEAD + PACE * n, PACE);
        }
    }
};

// ---- The loop by mma.sync, for 256 threads and STAGES * (ROWS + COLS) * 128 bytes of shared memory.

template <class T, int ROWS, int COLS, int STAGES> struct Portable {
    static_assert(ROWS % 64 == 0 && COLS % 64 == 0 && ROWS * COLS % 8192 == 0, "a tile is an even number of squares of 64 x 64");
    using Total = typename Sums<T>::Type;
    // Warps lie in four rows of two.
    static constexpr int STAGE = (ROWS + COLS) * 128, STRIPS = ROWS / 64, WIDTH = COLS / 2;

    // The epilogue is store(place, sums), or store(place, sums, read(place)). Reads go several places ahead, to hide their latency.
    template <class A, class B, class Store, class Read = Nothing>
    static KOPT_FN void run(char* tiles, const Work& work, const A& a, const B& b, Store store, Read read = {}) {
        const Schedule<T, ROWS, COLS, 1> schedule(work);
        const int warp = threadIdx.x / 32, row = warp / 2 * (ROWS / 4), col = warp % 2 * WIDTH;
        schedule.for_each([&](const Task& task) {
            const Loader<T, A, ROWS, 256> rows(a, task.top, work.rows, task.batch);
            const Loader<T, B, COLS, 256> cols(b, task.left, work.cols, task.batch);
            const auto fetch = [&](int step, int stage) {
                rows.fetch(tiles + stage * STAGE, (task.first + step) * schedule.STEP, work.depth);
                cols.fetch(tiles + stage * STAGE + ROWS * 128, (task.first + step) * schedule.STEP, work.depth);
            };
            Total sums[STRIPS][WIDTH / 2] = {};
            pipeline<STAGES>(task.steps, fetch, [&](int, int stage) {
                Total part[STRIPS][WIDTH / 2] = {};
                multiply<A::transposed, B::transposed>(Sums<T>::restart ? part : sums, tiles + stage * STAGE, row, col);
#pragma unroll
                for (int i = 0; i < STRIPS * WIDTH / 2; ++i)
                    if (Sums<T>::restart) sums[i / (WIDTH / 2)][i % (WIDTH / 2)] += part[i / (WIDTH / 2)][i % (WIDTH / 2)];
            });
            __syncthreads();
            if (schedule.complete(sums, task, warp))
                Epilogue<16, STRIPS, WIDTH / 2, 0, 32, Read>(read, work, task.top + row, task.left + col, task.batch).template finish<true>(sums, store);
        });
    }

    // 16 lines by 32 bytes of k, as mma takes its a.
    template <bool TURNED> static KOPT_FN void fragment(unsigned (&r)[4], const char* tile, int line, int slice) {
        const int lane = threadIdx.x % 32;
        if (TURNED) ldmatrix<true>(r, tile + line / 64 * PANEL_BYTES + swizzled(16 * slice + lane / 16 * 8 + lane % 8, line % 64 + lane / 8 % 2 * 8));
        else ldmatrix(r, tile + swizzled(line + lane % 16, 16 * slice + lane / 16 * 8));
    }

    template <bool TURN_A, bool TURN_B> static KOPT_FN void multiply(Total (&sums)[STRIPS][WIDTH / 2], const char* stage, int row, int col) {
#pragma unroll
        for (int slice = 0; slice < 4; ++slice) {
            unsigned a[STRIPS][4], b[4];
#pragma unroll
            for (int i = 0; i < STRIPS; ++i) fragment<TURN_A>(a[i], stage, row + 16 * i, slice);
#pragma unroll
            for (int j = 0; j < WIDTH / 8; ++j) {
                if (j % 2 == 0) fragment<TURN_B>(b, stage + ROWS * 128, col + 8 * j, slice);
#pragma unroll
                for (int i = 0; i < STRIPS; ++i) mma<T>(reinterpret_cast<Total(&)[4]>(sums[i][4 * j]), a[i], b[j % 2], b[2 + j % 2]);
            }
        }
    }
};

}  // namespace kopt::products
