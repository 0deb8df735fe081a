// Runs blocks one after another, and in each block one warp at a time up to its next barrier.
//
// A thread that ends hands its stack to the next one, so a kernel that never waits is a plain loop.
// Only a thread that waits keeps a stack and becomes a fiber.
#pragma once

constexpr u32 kNoThread = ~0u;

Context host, discarded, contexts[kMaxThreads];
u64 thread_stack[kMaxThreads], free_stacks[kMaxThreads];
u32 free_stack_count, warp_count;
Index thread_index[kMaxThreads];
u64 claim_end;
u32 polls;  // Of this block.

struct Barrier {
    u32 arrived, votes, line, first_thread;
    u32 last_arrived, last_votes;
} barrier;

[[noreturn]] void stop(Problem problem) {
    report.problem = problem;
    report.thread = current;
    discarded.switch_to(host);
    __builtin_unreachable();
}

// Judges the running thread's last writes.
inline void settle() {
    races::settle();
    if (job.watches_global) global::settle();
}

// Called for whatever a thread may do while it spins. Run backwards, a block may be waiting for one that
// will never start, and the run is then given up.
inline void count_poll() {
    constexpr u32 kMaxPolls = 1 << 14;
    if (job.backwards && ++polls > kMaxPolls) stop(Problem::Stuck);
}

bool earlier_block_failed() {
    return __atomic_load_n(&job.progress->first_faulty_block, __ATOMIC_RELAXED) < report.block;
}

// Blocks are claimed in order, and every block before a faulty one still runs. So the fault that is
// reported is the first, however many workers there are.
void begin_next_block() {
    if (++report.block >= claim_end) {
        report.block = __atomic_fetch_add(&job.progress->next_block, job.blocks_per_claim, __ATOMIC_RELAXED);
        claim_end = report.block + job.blocks_per_claim;
    }
    if (report.block >= job.end_block || earlier_block_failed()) stop(Problem::None);
    const u64 block = block_at(report.block), row = block / job.grid[0];
    blockIdx = {u32(block % job.grid[0]), u32(row % job.grid[1]), u32(row / job.grid[1])};
    for (u32 w = 0; w < warp_count; ++w) {
        const u32 lanes = block_threads - 32 * w >= 32 ? ~0u : (1u << block_threads % 32) - 1;
        warps[w] = {lanes, lanes, lanes, 0, 0, 0};
    }
    barrier = {};
    polls = 0;
    races::begin_block();
    if (job.watches_global) order::begin_block();
}

inline u32 take_ready(u32 index) {
    Warp& warp = warps[index];
    const u32 lane = lowest(warp.ready);
    warp.ready &= warp.ready - 1;
    return 32 * index + lane;
}

// No thread can run: the block has ended, reached a barrier, or is stuck.
u32 release_barrier() {
    for (u32 w = 0; w < warp_count; ++w) {
        if (!warps[w].in_operation) continue;
        current = 32 * w + lowest(warps[w].in_operation);
        report.mask = waits[current].mask;
        report.line = waits[current].line;
        stop(Problem::Deadlock);
    }
    if (barrier.arrived == 0) return kNoThread;
    barrier = {0, 0, 0, 0, barrier.arrived, barrier.votes};
    races::order_block();
    order::join_block();
    for (u32 w = 0; w < warp_count; ++w) warps[w].ready = warps[w].live;
    u32 first = 0;
    while (!warps[first].ready) ++first;
    return take_ready(first);
}

__attribute__((noinline)) u32 pick_when_warp_is_stalled() {
    u32 index = current / 32;
    if (warps[index].in_activemask) {
        complete_activemask(index);
        return take_ready(index);
    }
    if (surveying) trace::flush();
    warps[index].ready = warps[index].yielded;
    warps[index].yielded = 0;
    for (u32 tried = 0; tried < warp_count; ++tried) {
        if (++index == warp_count) index = 0;
        if (warps[index].ready) return take_ready(index);
    }
    return release_barrier();
}

inline u32 pick() {
    settle();
    return warps[current / 32].ready ? take_ready(current / 32) : pick_when_warp_is_stalled();
}

// Makes `thread` the running one, and says whether it has yet to start.
inline bool enter(u32 thread) {
    current = thread;
    threadIdx = thread_index[thread];
    u32& unstarted = warps[thread / 32].unstarted;
    const u32 fresh = unstarted & 1u << thread % 32;
    unstarted ^= fresh;
    return fresh;
}

void run_threads();

// Stacks are a power of two apart, so their tops are staggered to spread them over the cache.
Context& start_fiber() {
    stack_low = free_stacks[--free_stack_count];
    contexts[current].start(stack_low, job.stack_bytes - free_stack_count % 64 * 320, run_threads);
    return contexts[current];
}

// Ends the running thread. Returns when the next one should start on this stack.
inline void retire() {
    Warp& warp = warps[current / 32];
    warp.live &= ~(1u << current % 32);
    if (warp.in_operation) {
        settle();
        FOR_LANES(lane, warp.in_operation)
            if (warp.in_operation >> lane & 1) try_complete(current / 32, lane);
    }
    u32 next = pick();
    if (next == kNoThread) {
        begin_next_block();
        next = take_ready(0);
    }
    if (enter(next)) return;
    free_stacks[free_stack_count++] = stack_low;
    stack_low = thread_stack[next];
    discarded.switch_to(contexts[next]);
}

void run_threads() {
    for (;;) {
        ++report.counts.threads;
        job.entry();
        retire();
    }
}

// Lets other threads run until this one is ready again.
void suspend() {
    const u32 self = current, next = pick();
    if (next == self) return;
    thread_stack[self] = stack_low;
    if (enter(next)) return contexts[self].switch_to(start_fiber());
    stack_low = thread_stack[next];
    contexts[self].switch_to(contexts[next]);
}

// Counts one event of a survey. Each lane gets an equal share of the budget, so that a trace that is
// cut still has whole warps.
void spend(u64& counter) {
    ++counter;
    if (++trace::events > job.event_budget) stop(Problem::Cut);
    if (block_threads > 32 || ++trace::thread_events[current] * block_threads < job.event_budget) return;
    retire();
    // The next thread needs a stack from the top, and this one is in use until the switch.
    const u64 abandoned = stack_low;
    Context& next = start_fiber();
    free_stacks[free_stack_count++] = abandoned;
    discarded.switch_to(next);
}

// The first code on a fiber's stack, where `stop` has somewhere to return to.
void run_launch() {
    races::begin_launch();
    if (job.watches_global) global::begin_launch();
    if (surveying) trace::begin_launch();
    begin_next_block();
    enter(take_ready(0));
    run_threads();
}

void run_job() {
    const u32 x = job.block[0], y = job.block[1];
    block_threads = surveying ? job.traced_threads : x * y * job.block[2];
    warp_count = (block_threads + 31) / 32;
    for (u32 t = 0; t < block_threads; ++t) thread_index[t] = {t % x, t / x % y, t / x / y};
    // The first stack goes to `run_launch`.
    free_stack_count = block_threads - 1;
    for (u32 i = 0; i < free_stack_count; ++i)
        free_stacks[i] = reinterpret_cast<u64>(job.stacks) + (free_stack_count - i) * job.stack_bytes;
    claim_end = current = 0;
    stack_low = reinterpret_cast<u64>(job.stacks);
    contexts[0].start(stack_low, job.stack_bytes, run_launch);
    host.switch_to(contexts[0]);
}
