// Which accesses to global memory come before the running thread, when blocks run one at a time.
//
// Barriers and warp operations order a block's threads. Beyond them, an access is ordered once a fence
// follows it, a signal follows the fence, and this thread has heard that signal. A signal is an atomic or
// a volatile write. Hearing one counts as hearing every earlier one, which can hide a race but never invent one.
#pragma once

namespace order {

using races::now;
using races::Stamp;
using races::thread_of;

// The latest signals that were heard, from this block and from earlier ones.
struct Heard {
    Stamp own, others;

    void add(const Heard& more) {
        if (more.own > own) own = more.own;
        if (more.others > others) others = more.others;
    }
};
Heard by_thread[kMaxThreads], by_whole_warp[kMaxWarps], by_some_lane[kMaxWarps], by_whole_block, by_some_thread;
Stamp last_warp_operation[kMaxWarps];

struct Block {
    Stamp start, last_signal;
};
Pages<Block> blocks;  // In the order that they ran.
Stamp block_start;

// It covers its thread's accesses, and those of its block and its warp up to these times.
struct Fence {
    Stamp time, block_until, warp_until;
    u32 thread;
    bool whole_device;
};
// Past either limit, an access counts as fenced.
constexpr u64 kMaxFences = 1 << 21, kMaxFencesSearched = 4096;
Pages<Fence> fences;
u64 fence_count;
bool just_fenced[kMaxThreads];

inline Heard heard() {
    Heard all = by_thread[current];
    all.add(by_whole_warp[current / 32]);
    all.add(by_whole_block);
    return all;
}

inline void hear(Stamp signal) {
    const Stamp until = signal | (races::kTick - 1);
    const Heard news = signal < block_start ? Heard{0, until} : Heard{until, by_some_thread.others};
    by_thread[current].add(news);
    by_some_lane[current / 32].add(news);
    by_some_thread.add(news);
}

inline void signal() { blocks[report.block].last_signal = now; }

void fence(bool whole_device) {
    now += races::kTick;
    just_fenced[current] = true;
    if (fence_count == kMaxFences) return;
    const Stamp own = heard().own, block_until = own > races::last_barrier ? own : races::last_barrier;
    fences[fence_count++] = {now, block_until, last_warp_operation[current / 32], current, whole_device};
}

inline void join_block() { by_whole_block = by_some_thread; }

inline void join_warp(u32 warp) {
    by_whole_warp[warp] = by_some_lane[warp];
    last_warp_operation[warp] = now;
}

// How many of `count` items, which are in order of time, come no later than `stamp`.
template <class T> u64 count_until(Stamp stamp, const T* items, u64 count, Stamp T::*time) {
    u64 low = 0;
    while (low < count) {
        const u64 middle = (low + count) / 2;
        if (items[middle].*time <= stamp) low = middle + 1;
        else count = middle;
    }
    return low;
}

u64 block_of(Stamp stamp) { return count_until(stamp, blocks.items, report.block + 1, &Block::start) - 1; }

__attribute__((noinline)) bool is_published(Stamp earlier) {
    const bool elsewhere = earlier < block_start;
    Stamp until = elsewhere ? heard().others : heard().own;
    if (until < earlier) return false;
    if (elsewhere) {
        const Stamp last_signal = blocks[block_of(earlier)].last_signal;
        if (last_signal < until) until = last_signal;
    }
    const u32 thread = thread_of(earlier);
    const u64 first = count_until(earlier, fences.items, fence_count, &Fence::time);
    for (u64 i = first; i < fence_count && fences[i].time <= until; ++i) {
        const Fence& f = fences[i];
        const bool covers = f.thread == thread || earlier < f.block_until ||
                            (f.thread / 32 == thread / 32 && earlier < f.warp_until);
        if ((covers && (f.whole_device || !elsewhere)) || i - first == kMaxFencesSearched) return true;
    }
    return fence_count == kMaxFences;
}

// A stamp of zero is no access at all.
inline bool is_before(Stamp earlier) {
    return earlier == 0 || (earlier >= block_start && races::ordered(earlier)) || is_published(earlier);
}

// Whether a signal from that time or later was heard, fence or no fence.
inline bool is_heard(Stamp earlier) { return earlier <= (earlier < block_start ? heard().others : heard().own); }

void begin_launch() {
    blocks.map(job.end_block);
    fences.map(kMaxFences);
    fence_count = 0;
}

void begin_block() {
    blocks[report.block].start = block_start = races::last_barrier;
    memset(just_fenced, 0, block_threads);
    if (!by_some_thread.own && !by_some_thread.others) return;
    memset(by_thread, 0, sizeof by_thread);
    memset(by_whole_warp, 0, sizeof by_whole_warp);
    memset(by_some_lane, 0, sizeof by_some_lane);
    by_whole_block = by_some_thread = {};
}

void end_launch() {
    blocks.unmap();
    fences.unmap();
}

}  // namespace order
