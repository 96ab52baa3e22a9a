#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/cuda/nvrtc.h"

namespace tensorweld::cuda {

/// Compiled kernels on disk, shared by all of a user's processes. Damage and lack of permission only cost time.
class KernelCache {
 public:
  /// With no directory it keeps nothing.
  explicit KernelCache(std::optional<std::filesystem::path> directory) : directory_(std::move(directory)) {}

  static std::string key(std::string_view compiler_identity, std::string_view source, std::span<const Header> headers);

  std::optional<std::vector<std::byte>> find(const std::string& key) const;
  void store(const std::string& key, std::span<const std::byte> binary) const;

 private:
  std::optional<std::filesystem::path> directory_;
};

}  // namespace tensorweld::cuda
