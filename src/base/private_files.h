// Files that only one user may read and write. On Windows the access lists of the user's profile see to that.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tensorweld {

/// Tells this user from the machine's others, and can be part of a file's name.
std::string user_id();

/// Whether it is a real folder of this user's that no other can enter.
bool is_private_folder(const std::filesystem::path& path);
/// Makes it, or closes it to others if it is this user's. Throws UserError if it is then not private.
void make_private_folder(const std::filesystem::path& path);

/// A new private folder among the system's temporary files, which goes with all that is in it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Nothing if the file cannot be read or belongs to another user.
std::optional<std::vector<std::byte>> read_own_file(const std::filesystem::path& path);

}  // namespace tensorweld
