#include "backend/cuda/kernel_cache.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <mutex>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"

namespace tensorweld::cuda {
namespace {

/// A file ends in this. The driver takes a binary with no length, and would read past the end of a truncated one.
using Checksum = std::array<std::byte, sizeof(XXH64_hash_t)>;

Checksum checksum(std::span<const std::byte> binary) {
  return std::bit_cast<Checksum>(XXH3_64bits(binary.data(), binary.size()));
}

std::filesystem::path file_for(const std::filesystem::path& directory, const std::string& key) {
  return directory / "kernels" / key;
}

}  // namespace

std::string KernelCache::key(std::string_view compiler_identity, std::string_view source,
                             std::span<const Header> headers) {
  std::string all = formatted("{1}{0}{2}", '\0', compiler_identity, source);
  for (const Header& header : headers) all += formatted("{0}{1}{0}{2}", '\0', header.name, header.text);
  const XXH128_hash_t hash = XXH3_128bits(all.data(), all.size());
  return formatted("{:016x}{:016x}", hash.high64, hash.low64);
}

std::optional<std::vector<std::byte>> KernelCache::find(const std::string& key) const {
  if (!directory_) return std::nullopt;
  std::vector<std::byte> contents;
  try {
    contents = read_file(file_for(*directory_, key));
  } catch (const UserError&) {
    return std::nullopt;
  }
  if (contents.size() <= sizeof(Checksum)) return std::nullopt;
  const size_t size = contents.size() - sizeof(Checksum);
  if (!std::ranges::equal(checksum(std::span(contents).first(size)), std::span(contents).subspan(size))) {
    return std::nullopt;
  }
  contents.resize(size);
  return contents;
}

void KernelCache::store(const std::string& key, std::span<const std::byte> binary) const {
  if (!directory_) return;
  std::vector<std::byte> contents(binary.size() + sizeof(Checksum));
  std::ranges::copy(checksum(binary), std::ranges::copy(binary, contents.begin()).out);
  try {
    write_file_atomically(file_for(*directory_, key), contents);
  } catch (const UserError& error) {
    static std::once_flag warned;
    std::call_once(warned, [&] {
      log_warning("compiled kernels are not kept ({}). Set TENSORWELD_CACHE_DIR to a writable folder", error.what());
    });
  }
}

}  // namespace tensorweld::cuda
