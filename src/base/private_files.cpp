#include "base/private_files.h"

#include <random>

#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"

#ifndef _WIN32
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#endif

namespace tensorweld {

namespace fs = std::filesystem;

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  std::random_device random;
  path_ = fs::temp_directory_path(error) / formatted("tensorweld-{:08x}{:08x}", random(), random());
  if (error) throw UserError("there is no folder for temporary files: {}", error.message());
  make_private_folder(path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

#ifdef _WIN32

std::string user_id() { return environment("USERNAME").value_or("unknown"); }

bool is_private_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(fs::symlink_status(path, ignored));
}

void make_private_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw UserError("cannot make {}: {}", to_utf8(path), error.message());
}

std::optional<std::vector<std::byte>> read_own_file(const fs::path& path) {
  try {
    return read_file(path);
  } catch (const UserError&) {
    return std::nullopt;
  }
}

#else

namespace {

/// The permissions of a real folder of this user's.
std::optional<mode_t> own_folder_mode(const fs::path& path) {
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid()) return std::nullopt;
  return status.st_mode;
}

}  // namespace

std::string user_id() { return std::to_string(geteuid()); }

bool is_private_folder(const fs::path& path) {
  const std::optional<mode_t> mode = own_folder_mode(path);
  return mode && (*mode & (S_IRWXG | S_IRWXO)) == 0;
}

void make_private_folder(const fs::path& path) {
  if (is_private_folder(path)) return;
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (!error && mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) error.assign(errno, std::generic_category());
  if (error) throw UserError("cannot make {}: {}", to_utf8(path), error.message());
  if (own_folder_mode(path)) fs::permissions(path, fs::perms::owner_all, error);
  if (!is_private_folder(path)) throw UserError("{} is not a folder that only this user can enter", to_utf8(path));
}

std::optional<std::vector<std::byte>> read_own_file(const fs::path& path) {
  // Opening a pipe would otherwise wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return std::nullopt;
  const auto close_file = [](const int* opened) { close(*opened); };
  const std::unique_ptr<const int, decltype(close_file)> owner(&descriptor, close_file);
  // The open file is checked, since whoever owns a folder above could swap what the path names.
  struct stat status {};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid()) return std::nullopt;
  std::vector<std::byte> contents(status.st_size);
  for (size_t done = 0; done < contents.size();) {
    const ssize_t count = read(descriptor, contents.data() + done, contents.size() - done);
    if (count <= 0) return std::nullopt;
    done += count;
  }
  return contents;
}

#endif

}  // namespace tensorweld
