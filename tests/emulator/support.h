#pragma once

#include <cstddef>
#include <cstdint>

namespace tensorweld::emulator {

/// Fresh memory is full of this, which is a NaN in every floating-point type.
constexpr int kPoison = 0xff;

/// Memory that ends where pages begin that cannot be touched, and has such pages before it too.
class GuardedMemory {
 public:
  GuardedMemory(size_t bytes, size_t alignment);
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;
  ~GuardedMemory();

  char* data() const { return data_; }
  size_t size() const { return size_; }
  /// Includes the slack that alignment leaves at the end.
  void poison() const;
  bool slack_is_poisoned() const;

 private:
  size_t size_, padded_, mapped_;
  char* mapping_;
  char* data_;
};

}  // namespace tensorweld::emulator
