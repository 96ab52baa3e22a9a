#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

namespace tensorweld {

/// Read-only bytes, with a share in whatever holds them. Copies and parts are cheap. They have no alignment.
class SharedBytes {
 public:
  SharedBytes() = default;
  explicit SharedBytes(std::vector<std::byte> bytes);
  /// `view` must last as long as `owner`, or as long as it is used where there is no owner.
  SharedBytes(std::span<const std::byte> view, std::shared_ptr<const void> owner)
      : view_(view), owner_(std::move(owner)) {}

  const std::byte* data() const { return view_.data(); }
  size_t size() const { return view_.size(); }
  bool empty() const { return view_.empty(); }
  std::span<const std::byte> view() const { return view_; }
  SharedBytes part(size_t offset, size_t count) const { return {view_.subspan(offset, count), owner_}; }

 private:
  std::span<const std::byte> view_;
  std::shared_ptr<const void> owner_;
};

/// A regular file's contents, which the system reads as they are touched. Throws UserError when it cannot be read.
SharedBytes map_file(const std::filesystem::path& path);

}  // namespace tensorweld
