// Follows a kernel's source, and exports the kernel. The compiler's command line defines TW_NAME and TW_IS_PTX.
#pragma once

#include "backend/cuda/kernels/hardware.cuh"

namespace tensorweld::emulator {

template <class T>
T take(const unsigned long long*& arguments) {
  T value;
  memcpy(&value, arguments, sizeof(T));
  arguments += sizeof(T) / 8;
  return value;
}

template <class Function>
struct Caller;

template <class... Parameters>
struct Caller<void(Parameters...)> {
  static_assert(((sizeof(Parameters) == 8 || sizeof(Parameters) == sizeof(TensorDescription)) && ...),
                "the runtime passes no such parameter");
  static constexpr int kWords[] = {sizeof(Parameters) / 8 ..., 0};

  // Braces evaluate from left to right, where a call's parentheses need not.
  explicit Caller(Parameters... arguments) { ::TW_NAME(arguments...); }
  static void run([[maybe_unused]] const unsigned long long* arguments) { Caller{take<Parameters>(arguments)...}; }
};

/// What -fsanitize=alignment tells its handler.
struct CheckedAccess {
  const char* file;
  unsigned line, column;
  const void* type;
  unsigned char log_alignment;
};

extern "C" void __ubsan_handle_type_mismatch_v1(void* data, void* address) {
  const auto* access = static_cast<const CheckedAccess*>(data);
  machine->fail_misaligned(access->file, access->line, address, 1 << access->log_alignment);
}

#define TW_QUOTE(name) #name
#define TW_QUOTE_VALUE(name) TW_QUOTE(name)

using KernelCaller = Caller<decltype(::TW_NAME)>;
extern "C" [[gnu::visibility("default")]] const HostKernel tensorweld_kernel = {
    TW_QUOTE_VALUE(TW_NAME), TW_CAPABILITY, TW_IS_PTX,        ::kMostThreads,
    KernelCaller::kWords,    &machine,      KernelCaller::run};

}  // namespace tensorweld::emulator
