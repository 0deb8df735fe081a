// Finds races in global memory: two accesses, one a write, that nothing orders.
//
// Atomics and volatile accesses do not race with each other. Instead, a volatile read first gets the
// old value where nothing orders it after the write. A thread that polls reads again, and one that
// trusts the value computes a wrong result.
#pragma once

namespace global {

using shadow::Access;
using shadow::Buffer;
using shadow::Cell;

// The access being judged.
struct Now {
    u64 address, size;
    bool write;
    Kind kind;

    Access access() const { return {races::now + current, false, kind}; }
};

// A hook runs before its store, so whether a write changes anything is known only later.
Buffer* pending_buffer;
Now pending;
u8 overwritten[shadow::kWatchedBytes];

// The true value, while a volatile read is shown the old one.
struct Hidden {
    u64 address, size, value;
} hidden;

// What `__ldcg` or `__ldcv` last named. They read past L1, so kernels poll with them.
u64 uncached_address, uncached_size;

// The last plain read of what another thread's atomic may still have been about to write.
struct EarlyRead {
    Now read;
    u64 stamp;
    Access other;
} early_read;

[[noreturn]] __attribute__((noinline)) void found(const Now& now, Access other, bool other_wrote) {
    report.other_block = block_at(order::block_of(other.stamp));
    report.other_thread = races::thread_of(other.stamp);
    report.other_write = other_wrote;
    report.kind = now.kind;
    report.other_kind = other.kind;
    report.signalled = order::heard().others >= order::blocks[order::block_of(other.stamp)].start;
    stop_at_access(Problem::GlobalRace, now.address, now.size, now.write);
}

inline void require_after(const Now& now, Access other, bool other_wrote) {
    if (!order::is_before(other.stamp)) found(now, other, other_wrote);
}

// Whoever has heard a flag or a counter may reset it, with no fence between.
inline void require_heard(const Now& now, Access other, bool other_wrote) {
    if (!order::is_heard(other.stamp)) require_after(now, other, other_wrote);
}

void read_signal(Cell& cell, const Now& now) {
    Access& signal = cell.signal;
    // A compare-and-swap loop starts with a plain read, and so does a test that spares an `atomicMax`.
    const bool must_follow = now.kind == Kind::Plain ? signal.kind != Kind::Swap
                                                     : now.kind == Kind::Volatile && signal.kind == Kind::Sum;
    if (must_follow) {
        require_after(now, signal, true);
        if (signal.kind == Kind::Sum) require_after(now, {cell.other_term, false, Kind::Sum}, true);
        return;
    }
    if (now.kind == Kind::Plain && !order::is_before(signal.stamp)) early_read = {now, now.access().stamp, signal};
    order::hear(signal.stamp);
    signal.unseen = false;
    if (signal.kind == Kind::Count) signal.kind = Kind::Swap;
}

inline void read(Cell& cell, const Now& now) {
    if (cell.write.kind != Kind::Same) require_after(now, cell.write, true);
    if (cell.signal.stamp) read_signal(cell, now);
    if (order::is_before(cell.reads[1].stamp)) cell.reads[1] = cell.reads[0];
    cell.reads[0] = now.access();
}

inline void write_plainly(Cell& cell, const Now& now) {
    require_after(now, cell.write, true);
    if (cell.signal.stamp) require_heard(now, cell.signal, true);
    for (const Access reader : cell.reads)
        reader.kind == Kind::Plain ? require_after(now, reader, false) : require_heard(now, reader, false);
    cell = {now.access(), {}, {}, {}};
}

void write_signal(Cell& cell, const Now& now, const u8* before, bool is_whole) {
    require_after(now, cell.write, true);
    if (now.kind == Kind::Flag && cell.signal.kind == Kind::Flag) require_heard(now, cell.signal, true);
    for (const Access reader : cell.reads)
        if (reader.kind == Kind::Plain && now.kind != Kind::Swap) require_after(now, reader, false);
    const Access last = cell.signal;
    cell.signal = now.access();
    if (now.kind == Kind::Sum) {
        if (last.kind != Kind::Sum) cell.other_term = 0;
        else if (last.stamp < order::block_start) cell.other_term = last.stamp;
    } else if (is_whole && now.size <= sizeof cell.before) {
        memcpy(&cell.before, before, now.size);
        cell.signal.unseen = true;
    }
}

// Any reader may see either value, so only a later change conflicts with it.
void write_same(Cell& cell, const Now& now) {
    if (now.kind == Kind::Plain || now.kind == Kind::Flag) cell.write = {now.access().stamp, false, Kind::Same};
    if (cell.signal.kind == Kind::Flag || cell.signal.kind == Kind::Volatile) cell.signal = {cell.signal.stamp, false, Kind::Swap};
}

__attribute__((noinline)) void judge_write() {
    Buffer& buffer = *pending_buffer;
    pending_buffer = nullptr;
    Cell* cell = buffer.cells_of(pending.address, pending.size);
    const u64 width = 1 << buffer.shift;
    for (u64 done = 0; done < pending.size; done += width, ++cell) {
        const Now now = {pending.address + done, width, true, pending.kind};
        if (memcmp(reinterpret_cast<void*>(now.address), overwritten + done, width) == 0) write_same(*cell, now);
        else if (now.kind == Kind::Plain) write_plainly(*cell, now);
        else write_signal(*cell, now, overwritten + done, width == pending.size);
    }
}

inline void reveal() {
    if (!hidden.size) return;
    memcpy(reinterpret_cast<void*>(hidden.address), &hidden.value, hidden.size);
    hidden.size = 0;
}

// Must run before global memory is next written, before the clock ticks, and before another thread runs.
inline void settle() {
    reveal();
    if (pending_buffer) judge_write();
}

void begin_write(Buffer& buffer, u64 address, u64 size, Kind kind) {
    settle();
    // A plain store right after a fence is how some kernels raise a flag or free a lock.
    if (kind == Kind::Plain && order::just_fenced[current]) kind = Kind::Flag;
    order::just_fenced[current] = false;
    if (kind != Kind::Plain) order::signal();
    if (!buffer.watches(address, size)) return;
    pending_buffer = &buffer;
    pending = {address, size, true, kind};
    memcpy(overwritten, reinterpret_cast<void*>(address), size);
}

void begin_read(Buffer& buffer, u64 address, u64 size, Kind kind) {
    reveal();
    // A copy of a struct calls the hook of its write first, so only a read that needs that write may judge it.
    const bool overlaps = address < pending.address + pending.size && pending.address < address + size;
    if (kind != Kind::Plain || overlaps) settle();
    const bool may_be_stale = kind == Kind::Volatile;
    if (kind == Kind::Plain && address - uncached_address < uncached_size) kind = Kind::Volatile;
    if (!buffer.watches(address, size)) {
        if (kind != Kind::Plain) order::hear(order::block_start - 1), order::hear(races::now);
        return;
    }
    Cell* cell = buffer.cells_of(address, size);
    const u64 width = 1 << buffer.shift;
    if (may_be_stale && width == size && cell->signal.unseen && !order::is_before(cell->signal.stamp)) {
        hidden = {address, size, 0};
        memcpy(&hidden.value, reinterpret_cast<void*>(address), size);
        memcpy(reinterpret_cast<void*>(address), &cell->before, size);
    }
    for (u64 done = 0; done < size; done += width) read(*cell++, {address + done, width, false, kind});
}

// Says whether the address is one that the launch may write. An atomic comes here for its read alone.
inline bool access(u64 address, u64 size, bool write, Kind kind) {
    Buffer* buffer = shadow::buffer_of(address, size);
    if (!buffer) return false;
    write && kind != Kind::Swap ? begin_write(*buffer, address, size, kind) : begin_read(*buffer, address, size, kind);
    return true;
}

// The write of an atomic. One in shared memory passes on whatever its block has heard.
void update(u64 address, u64 size, Kind kind) {
    if (Buffer* buffer = shadow::buffer_of(address, size)) begin_write(*buffer, address, size, kind);
    else order::hear(races::now);
}

// Unlike a compare-and-swap, an exchange does not notice that the value it was computed from is old.
void refuse_lost_update(u64 address) {
    if (early_read.read.address == address && early_read.stamp == races::now + current) found(early_read.read, early_read.other, true);
}

void begin_launch() {
    early_read = {};
    order::begin_launch();
    shadow::begin_launch();
    uncached_size = 0;
}

void end_launch() {
    reveal();
    pending_buffer = nullptr;
    shadow::end_launch();
    order::end_launch();
}

}  // namespace global
