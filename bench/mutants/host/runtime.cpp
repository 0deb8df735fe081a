// Runs a launch on one core, with every thread a fiber, in an order drawn from a seed. Linux, x86-64.
//
// Kernels are compiled with -fsanitize=thread, but are linked to the hooks below and not to the sanitizer.
// A hook checks an access's bounds, and may switch threads before a write, so races change the output.
// A kernel's shared variables are its library's thread-local block, which is swapped between blocks.
#include "runtime.h"

#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#ifndef __x86_64__
#error "the switch between fibers is written for x86-64"
#endif

extern "C" void switch_stack(void** from, void* to);
asm(R"(
    .text
    .hidden switch_stack
    .globl switch_stack
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rcx
    jmp *%rcx
)");

struct Region {
    uintptr_t start, size, writable;
    bool holds(uintptr_t at, size_t bytes) const { return at - start < size && at - start + bytes <= size; }
};

// driver.py has the same layout.
struct Job {
    void (*entry)();
    const host::Argument* arguments;
    const Region* buffers;
    uint64_t buffer_count, shared_bytes, seed, garbage, in_order;
    int64_t steps_left;
    uint3 grid, block;
};

namespace {
// driver.py names these.
enum Ending { FINISHED, STRAY_ACCESS, WROTE_INPUT, DEADLOCK, TRAPPED, TOO_LONG, BAD_LAUNCH };
enum State { READY, AT_BARRIER, AT_EXCHANGE, EXITED };
constexpr size_t STACK = 32 * 1024 + 192;  // The odd part spreads the stacks over the cache's sets.
constexpr unsigned MOST_RESIDENT = 4, MOST_THREADS = 1024;
constexpr int SECONDS_A_LAUNCH = 3;

struct Thread {
    void* resume;
    Region stack;
    uint3 index;
    State state;
    unsigned lane, mask, from;
    unsigned long long given, taken;
};

struct Block {
    uint3 index;
    std::vector<Thread> threads;
    std::vector<char> statics, dynamic;
    unsigned alive, waiting, votes, tally;
};

alignas(64) char stacks[MOST_RESIDENT * MOST_THREADS * STACK];
Block blocks[MOST_RESIDENT];
std::vector<uint64_t> order;
Job* job;
Block* block;
Thread* thread;
void* scheduler;
Region image, statics;
uint64_t state, switch_one_in;
sigjmp_buf escape;

uint64_t draw(uint64_t below) {
    state = state * 6364136223846793005ull + 1442695040888963407ull;
    return (state >> 32) * below >> 32;
}

[[noreturn]] void stop(Ending ending) { siglongjmp(escape, ending); }
void on_signal(int number) { stop(number == SIGVTALRM ? TOO_LONG : TRAPPED); }

void suspend(State why) {
    thread->state = why;
    switch_stack(&thread->resume, scheduler);
}

void thread_main() {
    job->entry();
    --block->alive;
    suspend(EXITED);
}

inline void touch(const void* address, size_t bytes, bool writes) {
    const auto at = uintptr_t(address);
    if (--job->steps_left < 0) stop(TOO_LONG);
    if (thread->stack.holds(at, bytes)) return;
    const Region* found = std::find_if(job->buffers, job->buffers + job->buffer_count,
                                       [=](const Region& buffer) { return buffer.holds(at, bytes); });
    const Region dynamic{uintptr_t(block->dynamic.data()), job->shared_bytes, true};
    if (found < job->buffers + job->buffer_count) {
        if (writes && !found->writable) stop(WROTE_INPUT);
    } else if (!statics.holds(at, bytes) && !dynamic.holds(at, bytes) && (writes || !image.holds(at, bytes))) {
        stop(STRAY_ACCESS);
    }
    if (writes && switch_one_in && draw(switch_one_in) == 0) suspend(READY);
}

int find_kernel_library(dl_phdr_info* library, size_t, void*) {
    image = {library->dlpi_addr, 0, false}, statics = {};
    for (const auto* part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; ++part) {
        if (part->p_type == PT_LOAD) image.size = std::max(image.size, part->p_vaddr + part->p_memsz);
        if (part->p_type == PT_TLS) statics = {uintptr_t(library->dlpi_tls_data), part->p_memsz, true};
    }
    return image.holds(uintptr_t(job->entry), 1);
}

uint3 unflatten(uint64_t at, uint3 size) {
    return {unsigned(at % size.x), unsigned(at / size.x % size.y), unsigned(at / size.x / size.y)};
}

void start(Block& fresh, uint64_t number, unsigned threads) {
    if (block == &fresh) block = nullptr;
    fresh.index = unflatten(number, job->grid), fresh.alive = threads, fresh.waiting = fresh.votes = 0;
    fresh.statics.assign(statics.size, char(job->garbage));
    fresh.dynamic.assign(job->shared_bytes, char(job->garbage));
    fresh.threads.resize(threads);
    for (unsigned t = 0; t < threads; ++t) {
        char* stack = stacks + ((&fresh - blocks) * threads + t) * STACK;
        void** frame = reinterpret_cast<void**>(stack + STACK) - 8;
        frame[6] = reinterpret_cast<void*>(thread_main);
        fresh.threads[t] = {frame, {uintptr_t(stack), STACK, true}, unflatten(t, job->block), READY, t % 32};
    }
}

void enter(Block& next) {
    if (block == &next) return;
    char* live = reinterpret_cast<char*>(statics.start);
    if (block) std::copy_n(live, statics.size, block->statics.data());
    std::copy_n(next.statics.data(), statics.size, live);
    block = &next;
}

void finish_exchanges(Thread* warp, unsigned lanes) {
    unsigned arrived = 0, alive = 0;
    for (unsigned l = 0; l < lanes; ++l)
        arrived |= unsigned(warp[l].state == AT_EXCHANGE) << l, alive |= unsigned(warp[l].state != EXITED) << l;
    for (Thread* t = warp; arrived && t < warp + lanes; ++t) {
        if (t->state != AT_EXCHANGE || (t->mask & alive & ~arrived)) continue;
        t->taken = (arrived & t->mask) >> t->from & 1 ? warp[t->from].given : ~0ull;
        t->state = READY;
    }
}

// Runs each ready lane of a warp once, and says whether there was any.
bool advance(unsigned first) {
    Thread* warp = &block->threads[first];
    const unsigned lanes = std::min<size_t>(32, block->threads.size() - first), scramble = draw(32);
    bool moved = false;
    for (unsigned l = 0; l < 32; ++l) {
        if ((l ^ scramble) >= lanes || warp[l ^ scramble].state != READY) continue;
        if ((job->steps_left -= 4) < 0) stop(TOO_LONG);
        thread = warp + (l ^ scramble), moved = true;
        switch_stack(&scheduler, thread->resume);
    }
    finish_exchanges(warp, lanes);
    if (block->waiting && block->waiting == block->alive) {
        for (Thread& t : block->threads) t.state = t.state == AT_BARRIER ? READY : t.state;
        block->tally = block->votes, block->waiting = block->votes = 0;
    }
    return moved;
}

// Gives a turn to the first warp that can move, counting from a random one.
void take_turn(uint64_t rounds) {
    const unsigned warps = (block->threads.size() + 31) / 32, first = draw(warps);
    for (unsigned w = 0; w < warps; ++w) {
        const unsigned at = (first + w) % warps * 32;
        if (!advance(at)) continue;
        while (--rounds && advance(at)) {}
        return;
    }
    stop(DEADLOCK);
}

void run_grid() {
    const uint64_t count = uint64_t(job->grid.x) * job->grid.y * job->grid.z;
    const uint64_t threads = uint64_t(job->block.x) * job->block.y * job->block.z;
    if (threads == 0 || threads > MOST_THREADS || job->grid.y > 65535 || job->grid.z > 65535) stop(BAD_LAUNCH);
    if (int64_t(count * threads) > job->steps_left) stop(TOO_LONG);
    state = job->seed, block = nullptr;
    switch_one_in = draw(2) * (2 + draw(8));
    const uint64_t resident = 1 + draw(MOST_RESIDENT), longest_turn = 1 << draw(8), persistence = 1 << draw(5);
    order.resize(count);
    for (uint64_t i = 0; i < count; ++i) order[i] = i, std::swap(order[i], order[job->in_order ? i : draw(i + 1)]);
    for (Block& each : blocks) each.alive = 0;
    for (uint64_t started = 0, finished = 0, slot = 0; finished < count;) {
        if (draw(persistence) == 0) slot = draw(resident);
        Block& next = blocks[slot];
        if (!next.alive && started < count) start(next, order[started++], threads);
        if (!next.alive) continue;
        enter(next);
        take_turn(1 + draw(longest_turn));
        finished += !next.alive;
    }
}

void limit_processor_time(int seconds) {
    const itimerval timer{{}, {seconds, 0}};
    setitimer(ITIMER_VIRTUAL, &timer, nullptr);
}
}  // namespace

extern "C" void catch_signals() {
    struct sigaction action = {};
    action.sa_handler = on_signal, action.sa_flags = SA_NODEFER;
    for (int number : {SIGILL, SIGFPE, SIGVTALRM}) sigaction(number, &action, nullptr);
}

extern "C" int launch(Job* given) {
    job = given;
    dl_iterate_phdr(find_kernel_library, nullptr);
    limit_processor_time(SECONDS_A_LAUNCH);
    const int ending = sigsetjmp(escape, 0);
    if (ending == FINISHED) run_grid();
    limit_processor_time(0);
    return ending;
}

uint3 host::thread_index() { return thread->index; }
uint3 host::block_index() { return block->index; }
uint3 host::block_size() { return job->block; }
uint3 host::grid_size() { return job->grid; }
unsigned host::lane() { return thread->lane; }
void* host::dynamic_shared() { return block->dynamic.data(); }
host::Argument host::argument(int index) { return job->arguments[index]; }
void host::let_others_run() { suspend(READY); }
void host::before_atomic(void* address, unsigned long size) { touch(address, size, true); }

unsigned host::block_barrier(bool vote) {
    ++block->waiting, block->votes += vote;
    suspend(AT_BARRIER);
    return block->tally;
}

unsigned long long host::exchange(unsigned mask, unsigned long long value, unsigned from) {
    thread->mask = mask, thread->given = value, thread->from = from;
    suspend(AT_EXCHANGE);
    return thread->taken;
}

// A volatile read may be a spin, so it always lets others run.
#define HOOKS(BYTES)                                                                        \
    void __tsan_read##BYTES(void* at) { touch(at, BYTES, false); }                          \
    void __tsan_write##BYTES(void* at) { touch(at, BYTES, true); }                          \
    void __tsan_volatile_read##BYTES(void* at) { touch(at, BYTES, false), suspend(READY); } \
    void __tsan_volatile_write##BYTES(void* at) { touch(at, BYTES, true); }
extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* at, size_t bytes) { touch(at, bytes, false); }
void __tsan_write_range(void* at, size_t bytes) { touch(at, bytes, true); }
void __tsan_init() {}
}
