// The bytes of an engine file: a header, a table and sections with checksums. docs/file-format.md gives the layout.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "base/bytes.h"

namespace tensorweld::weld {

constexpr uint32_t kFormatVersion = 1;

using Sections = std::vector<SharedBytes>;

bool has_magic(std::span<const std::byte> contents);
/// Checks every checksum. Throws UserError with the cause, worded to follow "cannot load <file>: ".
Sections unpack(const SharedBytes& contents);
/// The checksum of the table, and so of everything, in contents that `unpack` has accepted.
uint64_t digest(const SharedBytes& contents);

SharedBytes pack(const Sections& sections);
/// Writes what `pack` would give, atomically and without a copy in memory.
void write(const std::filesystem::path& path, const Sections& sections);

}  // namespace tensorweld::weld
