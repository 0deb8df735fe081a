// ---- The product's loop by wgmma, for sm_90a. One warpgroup loads, and runs ahead while two others multiply.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
namespace kopt::products {

template <bool TRANSPOSED> struct Mapped {
    static constexpr bool transposed = TRANSPOSED, mapped = true;
    const void* map;
};
// A matrix that TMA loads, the same in every batch. The map has two dimensions, swizzle(128), and a box of 128 bytes by 64 rows.
template <bool TRANSPOSED = false, class Map> KOPT_FN Mapped<TRANSPOSED> mapped(const Map& map) { return {&map}; }

template <class T, bool TURNED, int LINES, int THREADS> struct Loader<T, Mapped<TURNED>, LINES, THREADS> {
    static_assert(!TURNED || sizeof(T) == 2, "only 16-bit operands can be transposed");
    const void* map;
    int first;

    KOPT_FN Loader(const Mapped<TURNED>& operand, int first_line, int, int) : map(operand.map), first(first_line) {}
    // Each of the BLOCKS that share this tile loads some of its panels for all.
    template <int BLOCKS> KOPT_FN void fetch(char* tile, int k, Barrier& full, int rank) const {
#pragma unroll
        for (int panel = 0; panel < LINES / 64; ++panel) {
            const int x = TURNED ? first + 64 * panel : k, y = TURNED ? k : first + 64 * panel;
            if (BLOCKS == 1) tma_load(tile + panel * PANEL_BYTES, map, full, x, y);
            else if (panel % BLOCKS == rank) tma_multicast(tile + panel * PANEL_BYTES, map, full, x, y, BLOCKS);
        }
    }
};

// As Portable, with __launch_bounds__(384, 1), shared memory aligned to 1024 bytes, and one call in a kernel.
// The two warpgroups each take half of a tile's rows. With TURNS each takes whole tiles, so that one's epilogue runs while
// the other multiplies. The blocks of a CLUSTER share b, which must then be mapped. LEAN compiles sooner, and has a slower epilogue.
template <class T, int ROWS, int COLS, int STAGES, bool TURNS = false, int CLUSTER = 1, bool LEAN = false> struct Hopper {
    using Total = typename Sums<T>::Type;
    using Plan = Schedule<T, ROWS, COLS, CLUSTER>;
    static constexpr int STAGE = (ROWS + COLS) * 128, GROUPS = TURNS ? 1 : 2, STRIPS = ROWS / GROUPS / 64;
    static_assert(ROWS % (64 * GROUPS) == 0 && COLS % 64 == 0 && STRIPS * COLS <= 256, "a warpgroup holds at most 64 x 256 sums, in squares of 64");
    static_assert(STAGES >= 2, "one stage is read while another fills");

    // Of a thread that multiplies. Addresses and the loop take some 40, and what the sums leave is SPARE for the epilogue's reads.
    template <class A, class B> static constexpr int REGISTERS = A::mapped && B::mapped ? 232 : 200;
    template <class Read, int SPARE> using Ending = Epilogue<64, STRIPS, COLS / 2, Sums<T>::restart ? 0 : SPARE, SPARE, Read>;

    struct Barriers {
        Barrier full[STAGES], empty[STAGES], turn[2];
    };

    template <class A, class B, class Store, class Read = Nothing>
    static KOPT_FN void run(char* tiles, const Work& work, const A& a, const B& b, Store store, Read read = {}) {
        static_assert(CLUSTER == 1 || B::mapped, "a cluster shares b by TMA, so b must be mapped");
        constexpr bool BY_THREADS = !A::mapped || !B::mapped;
        __shared__ Barriers barriers;
        if (threadIdx.x == 0) {
            for (int stage = 0; stage < STAGES; ++stage)
                barriers.full[stage].init(128 * BY_THREADS + (A::mapped || B::mapped)), barriers.empty[stage].init(4 * GROUPS * CLUSTER);
            barriers.turn[0].init(4), barriers.turn[1].init(4);
        }
        if (CLUSTER > 1) cluster_sync();
        else __syncthreads();

        // The shuffle shows the compiler that a warp agrees on this.
        const int group = __shfl_sync(0xffffffff, threadIdx.x / 128, 0);
        if (group == 2) {
            shrink_registers<BY_THREADS ? 104 : 40>();
            if (BY_THREADS || threadIdx.x == 256) load(tiles, barriers, Plan(work), a, b);
        } else {
            grow_registers<REGISTERS<A, B>>();
            const Plan plan(work);
            const int warp = threadIdx.x / 32 % (4 * GROUPS), first_row = TURNS ? 0 : group * (ROWS / 2);
            unsigned step = 0, count = 0;
            plan.for_each([&](const Task& task) {
                if (!TURNS || count % 2 == group) {
                    Ending<Read, REGISTERS<A, B> - STRIPS * COLS / 2 - 40> epilogue(read, work, task.top + first_row + warp % 4 * 16, task.left, task.batch);
                    // A barrier tells only neighbouring phases apart, so a warpgroup may not wait for its stages sooner.
                    if (TURNS) barriers.turn[group].wait(int(count + 1) / 2 - 1);
                    Total sums[STRIPS][COLS / 2] = {};
                    multiply<A::transposed, B::transposed, BY_THREADS>(sums, tiles, first_row, barriers, step, task.steps, group);
                    if (plan.complete(sums, task, warp)) epilogue.template finish<LEAN>(sums, store);
                }
                step += task.steps, ++count;
            });
        }
    }

    template <class A, class B> static KOPT_FN void load(char* tiles, Barriers& barriers, const Plan& plan, const A& a, const B& b) {
        constexpr int MAPPED_BYTES = (A::mapped * ROWS + B::mapped * COLS) * 128;
        unsigned step = 0;
        plan.for_each([&](const Task& task) {
            const Loader<T, A, ROWS, 128> rows(a, task.top, plan.work.rows, task.batch);
            const Loader<T, B, COLS, 128> cols(b, task.left, plan.work.cols, task.batch);
#pragma unroll 1
            for (int k = task.first * Plan::STEP, left = task.steps; left > 0; --left, k += Plan::STEP, ++step) {
                char* stage = tiles + step % STAGES * STAGE;
                Barrier& full = barriers.full[step % STAGES];
                barriers.empty[step % STAGES].wait(step / STAGES - 1);
                if (MAPPED_BYTES > 0 && threadIdx.x == 256) {
                    full.arrive_expecting(MAPPED_BYTES);
                    if constexpr (A::mapped) rows.template fetch<1>(stage, k, full, 0);
                    if constexpr (B::mapped) cols.template fetch<CLUSTER>(stage + ROWS * 128, k, full, plan.rank);
                }
                if constexpr (!A::mapped) rows.fetch(stage, k, plan.work.depth);
                if constexpr (!B::mapped) cols.fetch(stage + ROWS * 128, k, plan.work.depth);
                if (MAPPED_BYTES < STAGE) full.expect_copies(), full.arrive();
            }
        });
        // No thread may leave while its copies are under way, nor a block while another can still signal its barriers.
        for (int stage = 0; stage < STAGES; ++stage, ++step) barriers.empty[step % STAGES].wait(step / STAGES - 1);
    }

    template <bool TURN_A, bool TURN_B, bool BY_THREADS>
    static KOPT_FN void multiply(Total (&sums)[STRIPS][COLS / 2], const char* tiles, int first_row, Barriers& barriers, unsigned step, int steps, int group) {
        const int lane = threadIdx.x % 32;
        const auto release = [&](unsigned done) {
            if (CLUSTER == 1 && lane == 0) barriers.empty[done % STAGES].arrive();
            if (CLUSTER > 1 && lane < CLUSTER) barriers.empty[done % STAGES].arrive_in(lane);
        };
#pragma unroll 1
        for (int k = 0; k < steps; ++k, ++step) {
            const char* stage = tiles + step % STAGES * STAGE;
            const Operand rows(stage + first_row * 128, TURN_A ? PANEL_BYTES : 16), cols(stage + ROWS * 128, TURN_B ? PANEL_BYTES : 16);
            const auto start = [&](auto& d, int strip, int panel, int slice, bool add) {
                wgmma_of<TURN_A, TURN_B>(static_cast<T*>(nullptr), d, rows + (strip * PANEL_BYTES + slice * (TURN_A ? 2048 : 32)),
                                         cols + (panel * PANEL_BYTES + slice * (TURN_B ? 2048 : 32)), add);
            };
            barriers.full[step % STAGES].wait(step / STAGES);
            if (BY_THREADS) fence_async();
            if constexpr (Sums<T>::restart) {
                constexpr int WIDTH = COLS % 128 == 0 ? 128 : 64;
#pragma unroll
                for (int first = 0; first < STRIPS * COLS; first += WIDTH) {
                    float part[WIDTH / 2];
                    wgmma_begin();
#pragma unroll
                    for (int slice = 0; slice < 4; ++slice) start(part, first / COLS, first % COLS / 64, slice, slice > 0);
                    wgmma_commit();
                    wgmma_wait<0>(part);
                    if (first + WIDTH == STRIPS * COLS) release(step);
#pragma unroll
                    for (int i = 0; i < WIDTH / 2; ++i) sums[first / COLS][first % COLS / 2 + i] += part[i];
                }
            } else {
                wgmma_begin();
#pragma unroll
                for (int i = 0; i < 4 * STRIPS; ++i) start(sums[i % STRIPS], i % STRIPS, 0, i / STRIPS, true);
                wgmma_commit();
                wgmma_wait<1>();
                if (k > 0) release(step - 1);
            }
        }
        if (TURNS && lane == 0) barriers.turn[1 - group].arrive();
        if constexpr (!Sums<T>::restart) {
#pragma unroll
            for (int strip = 0; strip < STRIPS; ++strip) wgmma_wait<0>(sums[strip]);
            release(step - 1);
        }
    }
};

}  // namespace kopt::products
#endif
