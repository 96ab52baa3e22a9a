#include "base/bytes.h"

#include <system_error>

#include "base/error.h"
#include "base/files.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace tensorweld {
namespace {

/// Gives null, and sets `error`, on failure.
std::shared_ptr<const void> map_whole(const std::filesystem::path& path, [[maybe_unused]] size_t size,
                                      std::error_code& error) {
#ifdef _WIN32
  const HANDLE file =
      CreateFileW(path.c_str(), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, nullptr, OPEN_EXISTING, 0, nullptr);
  const HANDLE mapping =
      file == INVALID_HANDLE_VALUE ? nullptr : CreateFileMappingW(file, nullptr, PAGE_READONLY, 0, 0, nullptr);
  const void* address = mapping == nullptr ? nullptr : MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, 0);
  if (address == nullptr) error.assign(static_cast<int>(GetLastError()), std::system_category());
  if (mapping != nullptr) CloseHandle(mapping);
  if (file != INVALID_HANDLE_VALUE) CloseHandle(file);
  if (address == nullptr) return nullptr;
  return {address, UnmapViewOfFile};
#else
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* address = file < 0 ? MAP_FAILED : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (address == MAP_FAILED) error.assign(errno, std::generic_category());
  if (file >= 0) close(file);
  if (address == MAP_FAILED) return nullptr;
  return {address, [size](void* start) { munmap(start, size); }};
#endif
}

}  // namespace

SharedBytes::SharedBytes(std::vector<std::byte> bytes) {
  const auto held = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  view_ = *held;
  owner_ = held;
}

SharedBytes map_file(const std::filesystem::path& path) {
  std::error_code error;
  const auto size = static_cast<size_t>(std::filesystem::file_size(path, error));
  if (!error) {
    if (size == 0) return {};
    if (auto mapping = map_whole(path, size, error)) {
      const std::span view(static_cast<const std::byte*>(mapping.get()), size);
      return {view, std::move(mapping)};
    }
  }
  throw UserError("cannot read {}: {}", to_utf8(path), error.message());
}

}  // namespace tensorweld
