#pragma once

#include <filesystem>
#include <vector>

namespace tensorweld {

/// For the names of other people's libraries, which differ between systems.
#ifdef _WIN32
constexpr bool kIsWindows = true;
#else
constexpr bool kIsWindows = false;
#endif

/// Names a site-packages folder, in whose packages libraries are then looked for.
void add_library_root(const std::filesystem::path& root);
std::vector<std::filesystem::path> library_roots();

/// A shared library. It stays open until the process ends, because destructors may call into it until then.
class Library {
 public:
  /// A bare name is looked for where the system looks. Throws UserError with the system's reason.
  explicit Library(std::filesystem::path path);

  /// Throws UserError when there is no such function.
  template <class Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(find(name));
  }
  /// The file that the system chose, given any function of it.
  std::filesystem::path file_of(const char* function) const;

 private:
  void* find(const char* name) const;

  std::filesystem::path path_;
  void* handle_;
};

}  // namespace tensorweld
