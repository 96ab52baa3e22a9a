#include "base/library.h"

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "base/files.h"

#ifdef _WIN32
#include <windows.h>

#include <system_error>
#else
#include <dlfcn.h>
#endif

namespace tensorweld {
namespace {

struct Roots {
  std::mutex mutex;
  std::vector<std::filesystem::path> folders;
};

Roots& roots() {
  static Roots instance;
  return instance;
}

}  // namespace

void add_library_root(const std::filesystem::path& root) {
  const std::lock_guard lock(roots().mutex);
  if (std::ranges::count(roots().folders, root) == 0) roots().folders.push_back(root);
}

std::vector<std::filesystem::path> library_roots() {
  const std::lock_guard lock(roots().mutex);
  return roots().folders;
}

Library::Library(std::filesystem::path path) : path_(std::move(path)) {
#ifdef _WIN32
  // Neither choice searches the current folder, where anyone may have left a DLL.
  const DWORD beside = path_.has_parent_path() ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0;
  if (beside != 0) path_ = std::filesystem::absolute(path_).make_preferred();
  handle_ = LoadLibraryExW(path_.c_str(), nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | beside);
  if (handle_ == nullptr) {
    const auto code = static_cast<int>(GetLastError());
    throw UserError("{}: {}", to_utf8(path_), std::system_category().message(code));
  }
#else
  handle_ = dlopen(path_.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle_ == nullptr) throw UserError("{}", dlerror());
#endif
}

void* Library::find(const char* name) const {
#ifdef _WIN32
  void* address = reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), name));
#else
  void* address = dlsym(handle_, name);
#endif
  if (address == nullptr) throw UserError("{} has no function {}", to_utf8(path_), name);
  return address;
}

std::filesystem::path Library::file_of([[maybe_unused]] const char* function) const {
#ifdef _WIN32
  constexpr DWORD kLongestPath = 32768;
  std::wstring name(kLongestPath, L'\0');
  name.resize(GetModuleFileNameW(static_cast<HMODULE>(handle_), name.data(), kLongestPath));
  return name;
#else
  Dl_info info{};
  dladdr(find(function), &info);
  return info.dli_fname;
#endif
}

}  // namespace tensorweld
