#include "base/files.h"

#include <cerrno>
#include <fstream>
#include <random>
#include <system_error>

#include "base/environment.h"
#include "base/error.h"

#ifdef _WIN32
#include <windows.h>
#endif

namespace tensorweld {

namespace fs = std::filesystem;

namespace {

fs::path temporary_name_beside(const fs::path& path) {
  std::random_device random;
  return fs::path(path) += formatted(".{:08x}{:08x}.tmp", random(), random());
}

#ifdef _WIN32

/// Windows does not replace a file that is mapped, as a loaded engine's is, but lets it be renamed.
std::error_code replace_mapped_file(const fs::path& from, const fs::path& to) {
  const fs::path old = temporary_name_beside(to);
  std::error_code error, ignored;
  fs::rename(to, old, error);
  if (error) return error;
  fs::rename(from, to, error);
  if (error) {
    fs::rename(old, to, ignored);
  } else if (!DeleteFileW(old.c_str())) {
    // It then goes with its last mapping.
    CloseHandle(CreateFileW(old.c_str(), DELETE, FILE_SHARE_READ | FILE_SHARE_DELETE, nullptr, OPEN_EXISTING,
                            FILE_FLAG_DELETE_ON_CLOSE, nullptr));
  }
  return error;
}

#endif

std::error_code replace_file(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
#ifdef _WIN32
  // A reader or a virus scanner holds a file for a moment.
  std::error_code ignored;
  for (DWORD milliseconds = 1; error && milliseconds < 1000 && !fs::is_directory(to, ignored); milliseconds *= 2) {
    Sleep(milliseconds);
    fs::rename(from, to, error);
    if (error && !replace_mapped_file(from, to)) return {};
  }
#endif
  return error;
}

}  // namespace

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
  const fs::path staged = temporary_name_beside(path);
  std::ofstream file(staged, std::ios::binary);
  for (const auto piece : pieces) file.write(reinterpret_cast<const char*>(piece.data()), std::ssize(piece));
  file.close();
  if (file) {
    error = replace_file(staged, path);
    if (!error) return;
  } else {
    error.assign(errno, std::generic_category());
  }
  const std::string reason = error.message();
  fs::remove(staged, error);
  throw UserError("cannot write {}: {}", to_utf8(path), reason);
}

std::optional<fs::path> cache_directory() {
  if (const auto chosen = environment_path("TENSORWELD_CACHE_DIR")) return *chosen;
#ifdef _WIN32
  if (const auto local = environment_path("LOCALAPPDATA")) return *local / "tensorweld" / "cache";
#else
  if (const auto cache = environment_path("XDG_CACHE_HOME")) return *cache / "tensorweld";
  if (const auto home = environment_path("HOME")) return *home / ".cache" / "tensorweld";
#endif
  return std::nullopt;
}

}  // namespace tensorweld
