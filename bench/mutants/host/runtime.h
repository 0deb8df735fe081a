// What a kernel compiled for the host asks of the driver in runtime.cpp.
#pragma once

struct uint3 { unsigned x, y, z; };

namespace host {
// A pointer or an integer is in `bits`. `real` is any number's value.
struct Argument { long long bits; double real; };

// These never change while one thread runs.
[[gnu::const]] uint3 thread_index();
[[gnu::const]] uint3 block_index();
[[gnu::const]] uint3 block_size();
[[gnu::const]] uint3 grid_size();
[[gnu::const]] unsigned lane();
[[gnu::const]] void* dynamic_shared();
[[gnu::const]] Argument argument(int index);

// Waits for the block, and counts the threads that voted.
unsigned block_barrier(bool vote = false);
void let_others_run();
// Waits for the lanes of `mask`, and returns what lane `from` gave.
unsigned long long exchange(unsigned mask, unsigned long long value, unsigned from);
// Checks an atomic's address. No other thread runs between this and the next checked access.
void before_atomic(void* address, unsigned long size);
}
