// Counts what a surveyed block would ask of a GPU's memory.
//
// Lanes run one after another here, so the n-th access of each lane from one call site is taken to
// be one request of the warp.
#pragma once

namespace trace {

struct Request {
    u32 lanes;
    u8 size;
    bool shared, write;
    u32 next;         // The same site's next request.
    u32 address[32];  // Shared memory in bytes, global memory in sectors.
};

struct Site {
    u64 key, generation;
    u32 first, last[32];
};

constexpr u32 kSites = 1 << 13, kMaxRequests = 1 << 19, kSectorBytes = 32;

Pages<Request> requests;  // Index 0 means none.
Pages<Site> sites;
Pages<u8> sector_use;
u32 request_count, site_count;
u64 generation, events, thread_events[kMaxThreads], warp_requests[kMaxWarps];

u32 distinct(u32* values, u32 count) {
    u32 kept = 0;
    for (u32 i = 0; i < count; ++i) {
        u32 j = kept;
        while (j > 0 && values[j - 1] != values[i]) --j;
        if (j == 0) values[kept++] = values[i];
    }
    return kept;
}

// L1 serves one 128-byte line a cycle and absorbs repeated reads. Every write goes through to L2.
void count_global(const Request& request) {
    Counts& counts = report.counts;
    u32 sectors[32], count = 0;
    FOR_LANES(lane, request.lanes) sectors[count++] = request.address[lane];
    const u32 packed = (count * request.size + kSectorBytes - 1) / kSectorBytes;
    count = distinct(sectors, count);
    counts.sectors += count;
    counts.least_sectors += packed < count ? packed : count;
    for (u32 i = 0; i < count; ++i) {
        u8& use = sector_use[sectors[i]];
        const u8 kind = request.write ? 2 : 1;
        counts.distinct_sectors += !(use & kind);
        counts.read_sectors += !request.write && !(use & kind);
        use |= kind;
        sectors[i] /= 4;
    }
    if (request.write) counts.written_sectors += count;
    counts.wavefronts += distinct(sectors, count);
    const u64 so_far = ++warp_requests[current / 32];
    if (so_far > counts.longest_warp_requests) counts.longest_warp_requests = so_far;
}

// A request takes as many cycles as the busiest bank has distinct words.
void count_shared(const Request& request) {
    u32 starts[32], count = 0, in_bank[32] = {}, busiest = 0;
    FOR_LANES(lane, request.lanes) starts[count++] = request.address[lane] / 4;
    count = distinct(starts, count);
    for (u32 i = 0; i < count; ++i)
        for (u32 word = 0; word < (request.size + 3u) / 4; ++word) {
            const u32 depth = ++in_bank[(starts[i] + word) % 32];
            if (depth > busiest) busiest = depth;
        }
    report.counts.wavefronts += busiest;
    report.counts.bank_turns += busiest;
    report.counts.least_bank_turns += (count * ((request.size + 3u) / 4) + 31) / 32;
}

// nvcc turns adjacent, aligned shared accesses into one vector access.
bool fuse(Request& head, const Request& tail) {
    if (head.lanes != tail.lanes || head.write != tail.write || head.size + tail.size > 16) return false;
    const u32 alignment = head.size + tail.size > 8 ? 16 : head.size + tail.size > 4 ? 8 : 4;
    FOR_LANES(lane, head.lanes)
        if (head.address[lane] % alignment != 0 || tail.address[lane] != head.address[lane] + head.size) return false;
    head.size += tail.size;
    return true;
}

// Counts the running warp's requests. Must run before another warp does.
void flush() {
    constexpr u32 kWindow = 8;
    Request* open[kWindow] = {};
    u32 opened = 0;
    for (u32 i = 1; i <= request_count; ++i) {
        Request& request = requests[i];
        if (!request.shared) {
            count_global(request);
            continue;
        }
        bool fused = false;
        for (Request* head : open) fused = fused || (head && fuse(*head, request));
        if (fused) continue;
        Request*& slot = open[opened++ % kWindow];
        if (slot) count_shared(*slot);
        slot = &request;
    }
    for (Request* head : open)
        if (head) count_shared(*head);
    request_count = site_count = 0;
    ++generation;
}

Site& site_of(u64 key) {
    for (u64 slot = key * 0x9e3779b97f4a7c15ull >> 40;; ++slot) {
        Site& site = sites[slot % kSites];
        if (site.generation != generation) {
            ++site_count;
            return site = Site{key, generation, 0, {}};
        }
        if (site.key == key) return site;
    }
}

void record(u64 caller, u32 address, u64 size, bool shared, bool write) {
    if (request_count == kMaxRequests || site_count == kSites / 2) flush();
    Site& site = site_of(caller * 4 + shared * 2 + write);
    const u32 lane = current % 32;
    u32& index = site.last[lane] ? requests[site.last[lane]].next : site.first;
    if (index == 0) {
        Request& fresh = requests[index = ++request_count];
        fresh.lanes = fresh.next = 0;
        fresh.size = size < 16 ? size : 16;
        fresh.shared = shared;
        fresh.write = write;
    }
    site.last[lane] = index;
    requests[index].lanes |= 1u << lane;
    requests[index].address[lane] = address;
}

// Tensors are numbered as if laid end to end on line boundaries, so no count depends on an address.
u64 sectors_before(const Region* region) {
    u64 sectors = 0;
    for (const Region* r = job.regions; r != region; ++r) sectors += (r->bytes / 128 + 1) * 4;
    return sectors;
}

void begin_launch() {
    requests.map(kMaxRequests + 1);
    sites.map(kSites);
    sector_use.map(sectors_before(job.regions + job.region_count));
    request_count = site_count = events = 0;
    generation = 1;
    memset(thread_events, 0, sizeof thread_events);
    memset(warp_requests, 0, sizeof warp_requests);
}

void end_launch() {
    flush();
    requests.unmap();
    sites.unmap();
    sector_use.unmap();
}

}  // namespace trace
