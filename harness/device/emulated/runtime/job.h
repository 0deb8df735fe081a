// What kopt hands the runtime and gets back. `abi.rs` mirrors these layouts.
#pragma once

using u8 = unsigned char;
using u32 = unsigned;
using u64 = unsigned long long;

enum class Space : u64 { Input, Output, Constant, Shared };

struct Region {
    u64 start, bytes;
    Space space;
};

// Common to all the workers of a launch.
struct Progress {
    u64 next_block, first_faulty_block;
};

struct Job {
    void (*entry)();
    const u64* arguments;
    u64 argument_count;
    const Region* regions;
    u64 region_count;
    u32 grid[3], block[3];
    u8* stacks;
    u64 stack_bytes;
    Progress* progress;
    u64 end_block, blocks_per_claim;
    // A survey sets both: the threads of the block to trace, and the events to stop after.
    u64 traced_threads, event_budget;
    // The byte that shared memory holds when a block starts.
    u64 garbage;
    // Either needs the launch to have one worker.
    u32 backwards, watches_global;
};

// How global memory was accessed.
enum class Kind : u8 {
    Plain,
    Same,  // A plain write that changed nothing.
    Flag,  // A plain write right after a fence.
    Volatile,
    Swap,   // Any atomic but these:
    Count,  // one that adds integers,
    Sum,    // and one that adds floats.
};

enum class Problem : u32 {
    None,
    OutOfBounds,
    Misaligned,
    ReadOnly,
    Race,
    DivergentBarrier,
    Deadlock,
    BadMask,
    Trap,
    OutOfMemory,
    Cut,
    GlobalRace,
    Stuck,
};

struct Counts {
    u64 global_accesses, shared_accesses, local_accesses, waits, threads;
    u64 longest_warp_requests, wavefronts, read_sectors, written_sectors, distinct_sectors;
    u64 sectors, least_sectors, bank_turns, least_bank_turns;
};

struct Report {
    Problem problem;
    u32 thread, other_thread;
    u32 write, other_write;
    u32 line, other_line;
    u32 mask;
    Kind kind, other_kind;
    u8 signalled;  // The thread had heard from the other's block.
    u64 block, other_block, address, bytes;
    const char* text;
    Counts counts;
};
