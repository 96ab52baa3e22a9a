#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tensorweld {

std::string to_utf8(const std::filesystem::path& path);
std::filesystem::path from_utf8(std::string_view text);
/// In lower case, with its dot.
std::string extension_of(const std::filesystem::path& path);

/// Throws UserError when the file cannot be read.
std::vector<std::byte> read_file(const std::filesystem::path& path);

/// Other processes see the old file or the whole new one, never a part. Makes the folder if need be.
/// Throws UserError when it cannot write.
void write_file_atomically(const std::filesystem::path& path, std::span<const std::byte> contents);
void write_pieces_atomically(const std::filesystem::path& path, const std::vector<std::span<const std::byte>>& pieces);

/// TENSORWELD_CACHE_DIR, or else our folder in the user's own cache; nothing for a user who has no home.
/// It need not exist yet.
std::optional<std::filesystem::path> cache_directory();

}  // namespace tensorweld
