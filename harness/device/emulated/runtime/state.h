// The state that every part of the runtime reads.
#pragma once

constexpr u32 kMaxThreads = 1024, kMaxWarps = kMaxThreads / 32;

Job job;
Report report;
u32 block_threads;
u32 current;    // The running thread's index in its block.
u64 stack_low;  // The running thread's stack.
bool surveying;

// Abandons every fiber and returns from `kopt_run`.
[[noreturn]] void stop(Problem problem);

[[noreturn]] void stop_at_access(Problem problem, u64 address, u64 bytes, bool write) {
    report.address = address;
    report.bytes = bytes;
    report.write = write;
    stop(problem);
}

// The block that is `turn`th to run.
inline u64 block_at(u64 turn) { return job.backwards ? job.end_block - 1 - turn : turn; }

inline u32 lowest(u32 lanes) { return __builtin_ctz(lanes); }

#define FOR_LANES(lane, lanes) \
    for (u32 rest_ = (lanes), lane; rest_ && (lane = lowest(rest_), true); rest_ &= rest_ - 1)

// Zeroed memory whose pages cost nothing until they are touched.
template <class T> struct Pages {
    T* items;
    u64 bytes;

    void map(u64 count) {
        unmap();
        const u64 size = (count + 1) * sizeof(T);
        void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
        if (pages == MAP_FAILED) stop_at_access(Problem::OutOfMemory, 0, size, false);
        items = static_cast<T*>(pages);
        bytes = size;
    }
    void unmap() {
        if (items) munmap(items, bytes);
        items = nullptr;
    }
    T& operator[](u64 index) { return items[index]; }
};
