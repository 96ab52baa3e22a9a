#include "base/cache.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <mutex>

#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "base/private_files.h"

namespace tensorweld {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMegabyte = 1'000'000;
constexpr int32_t kDefaultLimitMegabytes = 4000;
/// The folder is measured about once for each such share of the limit that is written.
constexpr int64_t kTrimsPerLimit = 64;

/// An entry ends in this. The driver takes a binary with no length, and would read past the end of a truncated one.
using Checksum = std::array<std::byte, sizeof(XXH64_hash_t)>;

uint64_t checksum(const std::string& key, std::span<const std::byte> contents) {
  return XXH3_64bits_withSeed(contents.data(), contents.size(), XXH3_64bits(key.data(), key.size()));
}

int64_t limit_from_environment() {
  const std::optional<std::string> text = environment("TENSORWELD_CACHE_LIMIT_MB");
  int32_t megabytes = kDefaultLimitMegabytes;
  if (text) {
    const char* end = text->data() + text->size();
    const auto [stop, error] = std::from_chars(text->data(), end, megabytes);
    if (error != std::errc() || stop != end || megabytes < 0) {
      throw UserError("TENSORWELD_CACHE_LIMIT_MB: expected a whole number of megabytes, got '{}'", *text);
    }
  }
  return megabytes * kMegabyte;
}

std::string with_cure(const UserError& error) {
  return formatted("{}. Set TENSORWELD_CACHE_DIR to a folder that you can write to", error.what());
}

/// What a folder holds at the moment, or nothing if it cannot be listed.
std::vector<fs::directory_entry> list(const fs::path& folder) {
  std::vector<fs::directory_entry> found;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (std::error_code ignored; !entry->is_symlink(ignored)) found.push_back(*entry);
  }
  return found;
}

}  // namespace

CacheKey& CacheKey::add(std::span<const std::byte> part) {
  const XXH128_hash_t own = XXH3_128bits(part.data(), part.size());
  const std::array<uint64_t, 4> both{hash_[0], hash_[1], own.high64, own.low64};
  const XXH128_hash_t all = XXH3_128bits(both.data(), sizeof(both));
  hash_ = {all.high64, all.low64};
  return *this;
}

std::string CacheKey::hex() const { return formatted("{:016x}{:016x}", hash_[0], hash_[1]); }

Cache::Cache() : Cache(cache_directory(), limit_from_environment()) {}

Cache::Cache(const std::optional<fs::path>& root, int64_t limit_bytes)
    : folder_(root ? *root / ("user-" + user_id()) : fs::path()), limit_bytes_(limit_bytes) {}

std::optional<std::vector<std::byte>> Cache::find(std::string_view kind, const CacheKey& key) const {
  if (folder_.empty()) return std::nullopt;
  const std::string name = key.hex();
  const fs::path file = folder_ / kind / name;
  std::optional<std::vector<std::byte>> contents = read_own_file(file);
  if (!contents || contents->size() < sizeof(Checksum)) return std::nullopt;
  const std::span<const std::byte> all(*contents);
  const size_t size = all.size() - sizeof(Checksum);
  if (!std::ranges::equal(std::bit_cast<Checksum>(checksum(name, all.first(size))), all.subspan(size))) {
    return std::nullopt;
  }
  contents->resize(size);
  std::error_code ignored;
  fs::last_write_time(file, fs::file_time_type::clock::now(), ignored);
  return contents;
}

void Cache::store(std::string_view kind, const CacheKey& key, std::span<const std::byte> contents) const {
  const size_t bytes = contents.size() + sizeof(Checksum);
  if (std::cmp_greater(bytes, limit_bytes_)) return;
  const std::string name = key.hex();
  const uint64_t sum = checksum(name, contents);
  std::vector<std::byte> entry(bytes);
  std::ranges::copy(std::bit_cast<Checksum>(sum), std::ranges::copy(contents, entry.begin()).out);
  try {
    write(folder_ / kind / name, entry);
  } catch (const UserError& error) {
    static std::once_flag warned;
    std::call_once(warned, [&] { log_warning("builds are not kept for next time: {}", with_cure(error)); });
    return;
  }
  // Measuring costs a call for each entry, and a shared counter would need a lock. So the checksum draws lots.
  if (sum % (limit_bytes_ / kTrimsPerLimit + 1) < bytes) trim();
}

std::optional<std::string> Cache::find_text(std::string_view kind, const CacheKey& key) const {
  const std::optional<std::vector<std::byte>> bytes = find(kind, key);
  if (!bytes) return std::nullopt;
  return std::string(reinterpret_cast<const char*>(bytes->data()), bytes->size());
}

void Cache::store_text(std::string_view kind, const CacheKey& key, std::string_view text) const {
  store(kind, key, std::as_bytes(std::span(text)));
}

std::vector<Cache::Entry> Cache::entries() const {
  std::vector<Entry> all;
  if (!is_private_folder(folder_)) return all;
  for (const fs::directory_entry& kind : list(folder_)) {
    for (const fs::directory_entry& file : list(kind.path())) {
      std::error_code gone;
      const auto bytes = static_cast<int64_t>(file.file_size(gone));
      if (!gone) all.push_back({file.path(), to_utf8(kind.path().filename()), bytes, file.last_write_time(gone)});
    }
  }
  return all;
}

void Cache::clear() const {
  for (const Entry& entry : entries()) {
    std::error_code error;
    fs::remove(entry.file, error);
    if (error) throw UserError("cannot remove {}: {}", to_utf8(entry.file), error.message());
  }
}

std::string Cache::problem() const {
  const fs::path trial = folder_ / "trial";
  try {
    write(trial, Checksum{});
  } catch (const UserError& error) {
    return with_cure(error);
  }
  std::error_code ignored;
  fs::remove(trial, ignored);
  return {};
}

void Cache::write(const fs::path& file, std::span<const std::byte> contents) const {
  if (folder_.empty()) throw UserError("this user has no home folder");
  make_private_folder(folder_);
  write_file_atomically(file, contents);
}

void Cache::trim() const {
  std::vector<Entry> all = entries();
  std::ranges::sort(all, std::greater{}, &Entry::last_used);
  int64_t kept = 0;
  for (const Entry& entry : all) {
    kept += entry.bytes;
    if (std::error_code ignored; kept > limit_bytes_) fs::remove(entry.file, ignored);
  }
}

}  // namespace tensorweld
