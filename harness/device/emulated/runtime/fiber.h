// Switching between stacks. `swapcontext` makes a system call each time, so it is only the fallback.
#pragma once

#if defined(__x86_64__) || defined(__aarch64__)

#ifdef __APPLE__
#define KOPT_SWITCH ".private_extern _kopt_switch\n_kopt_switch:\n"
#else
#define KOPT_SWITCH ".globl kopt_switch\n.hidden kopt_switch\n.type kopt_switch, %function\nkopt_switch:\n"
#endif

// Pushes the callee-saved registers, stores the stack pointer in `from`, and pops them from `to`.
#ifdef __x86_64__
asm(".text\n.p2align 4\n" KOPT_SWITCH
    "push %rbp\n push %rbx\n push %r12\n push %r13\n push %r14\n push %r15\n"
    "mov %rsp, (%rdi)\n mov %rsi, %rsp\n"
    "pop %r15\n pop %r14\n pop %r13\n pop %r12\n pop %rbx\n pop %rbp\n ret\n");
constexpr int kFrameWords = 8, kReturnWord = 6;
#else
asm(".text\n.p2align 4\n" KOPT_SWITCH
    "sub sp, sp, #160\n"
    "stp x19, x20, [sp]\n stp x21, x22, [sp, #16]\n stp x23, x24, [sp, #32]\n"
    "stp x25, x26, [sp, #48]\n stp x27, x28, [sp, #64]\n stp x29, x30, [sp, #80]\n"
    "stp d8, d9, [sp, #96]\n stp d10, d11, [sp, #112]\n stp d12, d13, [sp, #128]\n stp d14, d15, [sp, #144]\n"
    "mov x2, sp\n str x2, [x0]\n mov sp, x1\n"
    "ldp x19, x20, [sp]\n ldp x21, x22, [sp, #16]\n ldp x23, x24, [sp, #32]\n"
    "ldp x25, x26, [sp, #48]\n ldp x27, x28, [sp, #64]\n ldp x29, x30, [sp, #80]\n"
    "ldp d8, d9, [sp, #96]\n ldp d10, d11, [sp, #112]\n ldp d12, d13, [sp, #128]\n ldp d14, d15, [sp, #144]\n"
    "add sp, sp, #160\n ret\n");
constexpr int kFrameWords = 20, kReturnWord = 11;
#endif

extern "C" void kopt_switch(void** from, void* to);

struct Context {
    void* stack_pointer;

    void start(u64 stack, u64 bytes, void (*body)()) {
        void** frame = reinterpret_cast<void**>(stack + bytes) - kFrameWords;
        memset(frame, 0, kFrameWords * sizeof *frame);
        frame[kReturnWord] = reinterpret_cast<void*>(body);
        stack_pointer = frame;
    }
    void switch_to(Context& next) { kopt_switch(&stack_pointer, next.stack_pointer); }
};

#else

#include <ucontext.h>

struct Context {
    ucontext_t context;

    void start(u64 stack, u64 bytes, void (*body)()) {
        getcontext(&context);
        context.uc_stack.ss_sp = reinterpret_cast<void*>(stack);
        context.uc_stack.ss_size = bytes;
        makecontext(&context, body, 0);
    }
    void switch_to(Context& next) { swapcontext(&context, &next.context); }
};

#endif
