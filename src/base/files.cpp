#include "base/files.h"

#include <cerrno>
#include <fstream>
#include <random>
#include <system_error>

#include "base/environment.h"
#include "base/error.h"

namespace tensorweld {

namespace fs = std::filesystem;

std::string to_utf8(const fs::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

fs::path from_utf8(std::string_view text) { return std::u8string(text.begin(), text.end()); }

std::string extension_of(const fs::path& path) {
  std::string extension = to_utf8(path.extension());
  for (char& letter : extension)
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return extension;
}

std::vector<std::byte> read_file(const fs::path& path) {
  std::error_code error;
  const auto size = fs::file_size(path, error);
  if (!error) {
    std::vector<std::byte> contents(size);
    std::ifstream file(path, std::ios::binary);
    if (file.read(reinterpret_cast<char*>(contents.data()), static_cast<std::streamsize>(size))) return contents;
    error.assign(errno, std::generic_category());
  }
  throw UserError("cannot read {}: {}", to_utf8(path), error.message());
}

void write_file_atomically(const fs::path& path, std::span<const std::byte> contents) {
  write_pieces_atomically(path, {contents});
}

void write_pieces_atomically(const fs::path& path, const std::vector<std::span<const std::byte>>& pieces) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);  // If it matters that this fails, so will the write.

  // A rename is atomic only within one file system, so the file is staged beside its destination.
  std::random_device random;
  const fs::path staged = fs::path(path) += formatted(".{:08x}{:08x}.tmp", random(), random());
  std::ofstream file(staged, std::ios::binary);
  for (const auto piece : pieces) file.write(reinterpret_cast<const char*>(piece.data()), std::ssize(piece));
  file.close();
  if (file) {
    fs::rename(staged, path, error);
    if (!error) return;
  } else {
    error.assign(errno, std::generic_category());
  }
  const std::string reason = error.message();
  fs::remove(staged, error);
  throw UserError("cannot write {}: {}", to_utf8(path), reason);
}

std::optional<fs::path> cache_directory() {
  if (const auto chosen = environment("TENSORWELD_CACHE_DIR")) return *chosen;
#ifdef _WIN32
  if (const auto local = environment("LOCALAPPDATA")) return fs::path(*local) / "tensorweld" / "cache";
#else
  if (const auto cache = environment("XDG_CACHE_HOME")) return fs::path(*cache) / "tensorweld";
  if (const auto home = environment("HOME")) return fs::path(*home) / ".cache" / "tensorweld";
#endif
  return std::nullopt;
}

}  // namespace tensorweld
