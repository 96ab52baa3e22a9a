// Results of building, kept on disk for all of a user's processes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tensorweld {

/// A hash of everything that a cached result depends on. Where one part ends and the next begins counts too.
class CacheKey {
 public:
  CacheKey& add(std::span<const std::byte> part);
  CacheKey& add(std::string_view part) { return add(std::as_bytes(std::span(part))); }
  std::string hex() const;

 private:
  std::array<uint64_t, 2> hash_{};
};

/// Any number of threads and processes may use one cache at once. Damage, a full disk and lack of permission only cost
/// time. Entries are code, so each user has a private folder and reads nothing that another wrote.
class Cache {
 public:
  /// In TENSORWELD_CACHE_DIR or the system's usual place, and limited by TENSORWELD_CACHE_LIMIT_MB.
  Cache();
  /// With no root it keeps nothing.
  Cache(const std::optional<std::filesystem::path>& root, int64_t limit_bytes);

  /// `kind` is a plural such as "kernels", which names a folder.
  std::optional<std::vector<std::byte>> find(std::string_view kind, const CacheKey& key) const;
  /// Makes room by removing the least recently used entries.
  void store(std::string_view kind, const CacheKey& key, std::span<const std::byte> contents) const;
  std::optional<std::string> find_text(std::string_view kind, const CacheKey& key) const;
  void store_text(std::string_view kind, const CacheKey& key, std::string_view text) const;

  struct Entry {
    std::filesystem::path file;
    std::string kind;
    int64_t bytes;
    std::filesystem::file_time_type last_used;
  };
  std::vector<Entry> entries() const;
  /// Throws UserError if an entry cannot be removed.
  void clear() const;
  /// Why nothing can be stored, and the cure. Empty if a trial succeeds.
  std::string problem() const;

  const std::filesystem::path& folder() const { return folder_; }
  int64_t limit_bytes() const { return limit_bytes_; }

 private:
  void write(const std::filesystem::path& file, std::span<const std::byte> contents) const;
  void trim() const;

  std::filesystem::path folder_;  ///< Empty for a user who has no home.
  int64_t limit_bytes_;
};

}  // namespace tensorweld
