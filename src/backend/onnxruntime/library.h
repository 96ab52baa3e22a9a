// ONNX Runtime's C interface, with errors as exceptions and handles that release themselves.
#pragma once

#include <onnxruntime_c_api.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace tensorweld::onnxruntime {

template <class T>
using Owned = std::unique_ptr<T, void(ORT_API_CALL*)(T*)>;

struct Runtime {
  /// From ORT_DYLIB_PATH alone if that is set; else from pip's package or the system. It stays open until the process
  /// ends. Throws UserError with the cure and each place that was tried.
  static const Runtime& find();

  explicit Runtime(const std::filesystem::path& path);

  /// Throws UserError unless `status` is null.
  void check(OrtStatus* status) const;

  /// Calls a function that gives a handle through its last parameter.
  template <class T, class Function, class... Arguments>
  Owned<T> create(void(ORT_API_CALL* release)(T*), Function function, Arguments... arguments) const {
    T* handle = nullptr;
    check(function(arguments..., &handle));
    return {handle, release};
  }

  const OrtApi* api = nullptr;
  OrtEnv* environment = nullptr;
  std::string version;
  std::filesystem::path file;
  std::vector<std::string> providers;
};

}  // namespace tensorweld::onnxruntime
