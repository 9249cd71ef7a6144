// Switching stacks on x86-64. A kernel does so for each thread at each barrier. Boost.Context took
// a third of all time there, as it also switches the floating-point state and defeats the
// prediction of returns.
#pragma once

#include <cstddef>

namespace vgpu {

struct Fiber {
  void* stack_pointer;
  void* frame_pointer;
  void (*resume)();
};

// `body` must not return. A debugger's backtrace ends at the null address that it seems called
// from.
inline Fiber make_fiber(std::byte* stack_end, void (*body)()) {
  return {&(reinterpret_cast<void**>(stack_end)[-1] = nullptr), nullptr, body};
}

[[gnu::always_inline]] inline void switch_fiber(Fiber* from, const Fiber* to) {
  asm volatile(
      "lea 1f(%%rip), %%rax\n"
      "mov %%rsp, 0(%0); mov %%rbp, 8(%0); mov %%rax, 16(%0)\n"
      "mov 0(%1), %%rsp; mov 8(%1), %%rbp; jmp *16(%1)\n"
      "1:"
      : "+D"(from), "+S"(to)
      :
      : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",
        "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
        "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory");
}

}  // namespace vgpu
