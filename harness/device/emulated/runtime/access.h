// Checks each memory access of a kernel.
#pragma once

// The region that a call site last touched. Most sites only ever touch one.
struct Window {
    u64 start, starts;
};
constexpr u32 kWindows = 64;
Window windows[2][5][kWindows];  // By direction, and by the logarithm of the size.

const Region& region_of(u64 address, u64 size, bool write) {
    bool read_only = false;
    for (const Region* r = job.regions; r != job.regions + job.region_count; ++r) {
        if (size > r->bytes || address - r->start > r->bytes - size) continue;
        if (!write || r->space == Space::Output || r->space == Space::Shared) return *r;
        read_only = true;
    }
    stop_at_access(read_only ? Problem::ReadOnly : Problem::OutOfBounds, address, size, write);
}

inline bool on_stack(u64 address, u64 size) {
    return address - stack_low < job.stack_bytes && size <= job.stack_bytes - (address - stack_low);
}

// The built-in variables reach a hook when their address is taken, and under Clang always.
bool is_built_in(u64 address, u64 size) {
    const auto within = [=](const auto& variable) {
        return size <= sizeof variable && address - reinterpret_cast<u64>(&variable) <= sizeof variable - size;
    };
    return within(threadIdx) || within(blockIdx) || within(blockDim) || within(gridDim) || within(kopt_arguments);
}

void survey_access(u64 address, u64 size, bool write, u64 caller) {
    Counts& counts = report.counts;
    if (on_stack(address, size)) return spend(counts.local_accesses);
    const Region& region = region_of(address, size, write);
    if (region.space == Space::Constant) return spend(counts.local_accesses);
    const bool shared = region.space == Space::Shared;
    spend(shared ? counts.shared_accesses : counts.global_accesses);
    const u64 sector = shared ? 0 : trace::sectors_before(&region) + (address - region.start) / trace::kSectorBytes;
    trace::record(caller, shared ? address - races::low : sector, size, shared, write);
}

__attribute__((noinline)) void check(u64 address, u64 size, u64 alignment, bool write, u64 caller, Window* window,
                                     Kind kind = Kind::Plain) {
    if (size == 0) return;
    if (!write && is_built_in(address, size)) {
        if (window) *window = {address, 1};
        return;
    }
    if (address % alignment != 0 && !on_stack(address, size)) {
        region_of(address, 1, false);
        stop_at_access(Problem::Misaligned, address, size, write);
    }
    if (surveying) return survey_access(address, size, write, caller);
    if (on_stack(address, size)) return;
    const Region& region = region_of(address, size, write);
    if (region.space == Space::Shared) return races::access(address, size, write);
    if (job.watches_global && global::access(address, size, write, kind)) return;
    if (window) *window = {region.start, region.bytes - size + 1};
}

template <u64 Size, bool Write>
__attribute__((noinline)) void check_outside_window(u64 address, u64 caller, Window& window) {
    if (!surveying && address % Size == 0) {
        if (address - stack_low < job.stack_bytes) return;
        const u64 offset = address - races::low;
        // `__constant__` data may lie in a gap between shared variables.
        if (offset < races::span && races::words[offset / 4].use != races::Use::Gap)
            return races::access(address, Size, Write);
    }
    check(address, Size, Size, Write, caller, &window);
}

template <u64 Size, bool Write> inline void check_sized(const void* pointer, const void* site) {
    const u64 address = reinterpret_cast<u64>(pointer), caller = reinterpret_cast<u64>(site);
    Window& window = windows[Write][__builtin_ctz(Size)][caller / 4 % kWindows];
    if (__builtin_expect(address - window.start < window.starts && address % Size == 0, 1)) return;
    check_outside_window<Size, Write>(address, caller, window);
}

inline void check_range(const void* pointer, u64 size, u64 alignment, bool write, const void* site, Kind kind = Kind::Plain) {
    check(reinterpret_cast<u64>(pointer), size, alignment, write, reinterpret_cast<u64>(site), nullptr, kind);
}

template <u64 Size, bool Write> inline void check_volatile(const void* pointer, const void* site) {
    if (!Write) count_poll();
    if (job.watches_global) check_range(pointer, Size, Size, Write, site, Kind::Volatile);
    else check_sized<Size, Write>(pointer, site);
}
