#include "emulator/support.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "base/error.h"

namespace tensorweld::emulator {
namespace {

/// A multiple of any system's page size.
constexpr size_t kGuardBytes = size_t{64} << 10;

size_t round_up(size_t value, size_t multiple) { return (value + multiple - 1) / multiple * multiple; }

}  // namespace

GuardedMemory::GuardedMemory(size_t bytes, size_t alignment)
    : size_(bytes), padded_(round_up(bytes, alignment)), mapped_(round_up(padded_, kGuardBytes) + 2 * kGuardBytes) {
  void* mapping = mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  mapping_ = static_cast<char*>(mapping);
  data_ = mapping_ + mapped_ - kGuardBytes - padded_;
  if (mprotect(mapping_ + kGuardBytes, mapped_ - 2 * kGuardBytes, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
}

GuardedMemory::~GuardedMemory() { munmap(mapping_, mapped_); }

void GuardedMemory::poison() const {
  // What lies before the data on its first page, too: that catches a read at a small negative index.
  char* const first = std::max(mapping_ + kGuardBytes, data_ - 4096);
  std::memset(first, kPoison, data_ + padded_ - first);
}

bool GuardedMemory::slack_is_poisoned() const {
  return std::all_of(data_ + size_, data_ + padded_, [](char byte) { return byte == static_cast<char>(kPoison); });
}

}  // namespace tensorweld::emulator
