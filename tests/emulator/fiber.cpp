// The checked form of longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "emulator/fiber.h"

#include <ucontext.h>

#include <vector>

namespace tensorweld::emulator {
namespace {

constexpr size_t kStackBytes = size_t{256} << 10;

std::jmp_buf resumer;
Fiber* running = nullptr;

std::vector<Fiber*>& idle_fibers() {
  static auto* const fibers = new std::vector<Fiber*>;
  return *fibers;
}

}  // namespace

// A ucontext only gets us onto the new stack. Switching by it would make a system call each time.
Fiber::Fiber() : stack_(kStackBytes, 16) {
  static size_t count = 0;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack_.data();
  context.uc_stack.ss_size = kStackBytes - count++ % 64 * 320;  // Staggered, or all tops would share cache sets.
  makecontext(&context, run_functions, 0);
  running = this;
  if (_setjmp(resumer) == 0) setcontext(&context);
}

void Fiber::run_functions() {
  while (true) {
    suspend();
    running->function_(running->argument_);
    running->function_ = nullptr;
  }
}

Fiber::Pointer Fiber::make(void (*function)(void*), void* argument) {
  if (idle_fibers().empty()) idle_fibers().push_back(new Fiber);
  Pointer fiber(idle_fibers().back());
  idle_fibers().pop_back();
  fiber->function_ = function;
  fiber->argument_ = argument;
  return fiber;
}

void Fiber::Recycle::operator()(Fiber* fiber) const {
  if (fiber->function_ == nullptr) {
    idle_fibers().push_back(fiber);
  } else {
    delete fiber;
  }
}

bool Fiber::resume() {
  running = this;
  if (_setjmp(resumer) == 0) _longjmp(place_, 1);
  return function_ == nullptr;
}

void Fiber::suspend() {
  if (_setjmp(running->place_) == 0) _longjmp(resumer, 1);
}

}  // namespace tensorweld::emulator
