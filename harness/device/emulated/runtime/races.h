// Finds races in shared memory: two accesses, one a write, that no barrier or warp operation orders.
//
// A clock ticks at each synchronization, and every word remembers when and by whom it was last
// touched. All the remembered accesses are real, so a race can be missed but never invented.
#pragma once

namespace races {

// The clock above ten bits of thread index, so stamps compare as times.
using Stamp = u64;
constexpr Stamp kTick = kMaxThreads;
inline u32 thread_of(Stamp stamp) { return stamp % kTick; }

enum class Use : u64 { Gap, Whole, Split };

struct Cell {
    Stamp write, read, other_read;
    Use use;
};

u64 low, span;  // Covers every shared variable, and the gaps between them.
Pages<Cell> words, bytes;  // A word is tracked by the byte once a narrower access splits it.

Stamp now, last_barrier, last_warp_sync[kMaxWarps];
Stamp last_sync_with[kMaxThreads][32];  // Only partial masks need a vector clock.

// A hook runs before its store, so whether a conflicting write changes the value is known only later.
struct Suspect {
    u64 address, size;
    u32 before;
    Stamp other;
    bool other_wrote;
};
constexpr u32 kMaxSuspects = 16;
Suspect suspects[kMaxSuspects];
u32 suspect_count;

inline bool ordered(Stamp earlier) {
    if (earlier < last_barrier) return true;
    const u32 other = thread_of(earlier);
    if (other == current) return true;
    if (other / 32 != current / 32) return false;
    return earlier < last_warp_sync[current / 32] || earlier < last_sync_with[current][other % 32];
}

[[noreturn]] void found(u64 address, u64 size, bool write, Stamp other, bool other_wrote) {
    report.other_thread = thread_of(other);
    report.other_write = other_wrote;
    stop_at_access(Problem::Race, address, size, write);
}

__attribute__((noinline)) void judge_suspects() {
    for (u32 i = 0; i < suspect_count; ++i) {
        const Suspect& s = suspects[i];
        if (memcmp(reinterpret_cast<void*>(s.address), &s.before, s.size) != 0)
            found(s.address, s.size, true, s.other, s.other_wrote);
    }
    suspect_count = 0;
}

// Must run before shared memory is next written, and before another thread runs.
inline void settle() {
    if (suspect_count) judge_suspects();
}

__attribute__((noinline)) void suspect(const Cell& cell, u64 address, u64 size) {
    if (suspect_count == kMaxSuspects) return;
    const bool other_wrote = !ordered(cell.write);
    const Stamp other = other_wrote ? cell.write : ordered(cell.read) ? cell.other_read : cell.read;
    Suspect& s = suspects[suspect_count++] = {address, size, 0, other, other_wrote};
    memcpy(&s.before, reinterpret_cast<void*>(address), size);
}

inline void touch(Cell& cell, u64 address, u64 size, bool write) {
    if (write) {
        if (!ordered(cell.write) || !ordered(cell.read) || !ordered(cell.other_read)) suspect(cell, address, size);
        cell.write = now + current;
        return;
    }
    if (!ordered(cell.write)) found(address, size, false, cell.write, true);
    // Of the earlier readers, one from another warp is the likeliest to conflict with a later write.
    const bool keep = cell.other_read >= last_barrier && thread_of(cell.other_read) / 32 != current / 32;
    if (!keep && thread_of(cell.read) != current) cell.other_read = cell.read;
    cell.read = now + current;
}

void split(u64 word) {
    for (u64 i = 0; i < 4; ++i) bytes[4 * word + i] = words[word];
    words[word].use = Use::Split;
}

__attribute__((noinline)) void access_bytes(u64 address, u64 size, bool write) {
    for (u64 at = address - low, end = at + size; at < end; ++at) {
        if (at < span && words[at / 4].use == Use::Whole) split(at / 4);
        if (at >= span || bytes[at].use == Use::Gap) stop_at_access(Problem::OutOfBounds, address, size, write);
        if (!surveying) touch(bytes[at], low + at, 1, write);
    }
}

// `address` is within the span.
inline __attribute__((always_inline)) void access(u64 address, u64 size, bool write) {
    if (write) settle();
    if ((address | size) % 4 != 0 || size > span - (address - low)) return access_bytes(address, size, write);
    for (u64 done = 0; done < size; done += 4) {
        Cell& cell = words[(address + done - low) / 4];
        if (cell.use != Use::Whole) access_bytes(address + done, 4, write);
        else if (!surveying) touch(cell, address + done, 4, write);
    }
}

inline void order_block() { last_barrier = now += kTick; }

void order_lanes(u32 warp, u32 lanes, bool whole_warp) {
    now += kTick;
    if (whole_warp) {
        last_warp_sync[warp] = now;
        return;
    }
    if (span == 0 && !job.watches_global) return;
    Stamp merged[32] = {};
    FOR_LANES(lane, lanes) {
        const Stamp* known = last_sync_with[32 * warp + lane];
        for (u32 i = 0; i < 32; ++i) merged[i] = known[i] > merged[i] ? known[i] : merged[i];
        merged[lane] = now;
    }
    FOR_LANES(lane, lanes) memcpy(last_sync_with[32 * warp + lane], merged, sizeof merged);
}

void begin_launch() {
    u64 high = 0;
    low = ~0ull;
    span = suspect_count = 0;
    for (const Region* r = job.regions; r != job.regions + job.region_count; ++r) {
        if (r->space != Space::Shared || r->bytes == 0) continue;
        if (r->start < low) low = r->start;
        if (r->start + r->bytes > high) high = r->start + r->bytes;
    }
    if (high == 0) return;
    span = high - low;
    words.map(span / 4 + 1);
    bytes.map(span + 4);
    for (const Region* r = job.regions; r != job.regions + job.region_count; ++r) {
        if (r->space != Space::Shared) continue;
        const u64 start = r->start - low, whole = r->bytes / 4 * 4;
        for (u64 at = 0; at < whole; at += 4) words[(start + at) / 4].use = Use::Whole;
        for (u64 at = whole; at < r->bytes; ++at) {
            words[(start + at) / 4].use = Use::Split;
            bytes[start + at].use = Use::Whole;
        }
    }
}

void begin_block() {
    order_block();
    if (span == 0) return;
    for (const Region* r = job.regions; r != job.regions + job.region_count; ++r)
        if (r->space == Space::Shared) memset(reinterpret_cast<void*>(r->start), int(job.garbage), r->bytes);
}

void end_launch() {
    words.unmap();
    bytes.unmap();
}

}  // namespace races
