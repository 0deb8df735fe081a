// What is remembered of each part of the buffers that a launch may write.
#pragma once

namespace shadow {

struct Access {
    u64 stamp : 55;
    u64 unseen : 1;  // No thread has read what this wrote, and the cell has the value from before it.
    Kind kind;
};

struct Cell {
    Access write, signal;  // The last plain write, and the last write of any other kind since.
    Access reads[2];       // The last, and an earlier one that need not come before it.
    union {
        u64 before;
        races::Stamp other_term;  // After a `Sum`: the last one from another block.
    };
};

// Only the start of a large buffer is watched, which bounds the time and the memory that it takes.
constexpr u64 kWatchedBytes = 1 << 20;
constexpr u32 kWidestShift = 4;

// A cell is as wide as the buffer's narrowest access so far.
struct Buffer {
    u64 start, bytes;
    u64 base;  // The start, aligned for the widest cell.
    u64 used_cells;
    u32 shift;
    Pages<Cell> cells;

    bool watches(u64 address, u64 size) const { return address + size - base <= kWatchedBytes; }

    __attribute__((noinline)) void narrow_to(u32 new_shift) {
        const u64 span = start + bytes - base;
        Pages<Cell> narrower = {};
        narrower.map((span < kWatchedBytes ? span : kWatchedBytes) >> new_shift);
        const u32 by = shift - new_shift;
        for (u64 i = 0; i < used_cells << by; ++i) {
            narrower[i] = cells[i >> by];
            narrower[i].signal.unseen = false;
        }
        cells.unmap();
        cells = narrower;
        used_cells <<= by;
        shift = new_shift;
    }

    // The first of the `size >> shift` cells of a watched access.
    Cell* cells_of(u64 address, u64 size) {
        const u32 widest = __builtin_ctzll(address | size | 1 << kWidestShift);
        if (widest < shift) narrow_to(widest);
        const u64 end = (address + size - base) >> shift;
        if (end > used_cells) used_cells = end;
        return &cells[(address - base) >> shift];
    }
};

Buffer buffers[kopt_max_arguments];
u32 buffer_count;

inline Buffer* buffer_of(u64 address, u64 size) {
    for (Buffer* b = buffers; b != buffers + buffer_count; ++b)
        if (size <= b->bytes && address - b->start <= b->bytes - size) return b;
    return nullptr;
}

void begin_launch() {
    for (const Region* r = job.regions; r != job.regions + job.region_count; ++r)
        if (r->space == Space::Output)
            buffers[buffer_count++] = {r->start, r->bytes, r->start >> kWidestShift << kWidestShift, 0, kWidestShift + 1, {}};
}

void end_launch() {
    while (buffer_count) buffers[--buffer_count].cells.unmap();
}

}  // namespace shadow
