// NVIDIA's run-time compiler, which is opened when first needed.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tensorweld::cuda {

constexpr int kOldestCapabilityOfVersion13 = 75;

/// The name of every kernel whose source is the user's.
constexpr std::string_view kCustomKernel = "tensorweld_custom";

enum class BinaryFormat : uint8_t { Cubin, Ptx };

/// A file that device code can include. Both views end before a zero byte.
struct Header {
  std::string_view name, text;
};

/// Compiles device code for one capability. Any number of threads may use it at once.
class Nvrtc {
 public:
  /// Takes the newest major version that both the driver and the capability allow: from CUDA_PATH, CUDA_HOME, the
  /// library roots or the system, in that order. Throws UserError with the cure when there is none.
  Nvrtc(int capability, BinaryFormat format);

  /// The version and the file, for people.
  std::string description() const;
  /// All that a binary depends on besides its source and headers.
  std::string identity() const;

  /// Throws InternalError with the compiler's log.
  std::vector<std::byte> compile(const std::string& name, const std::string& source,
                                 std::span<const Header> headers) const;

  struct Api;

 private:
  const Api* api_;
  BinaryFormat format_;
  std::vector<std::string> options_;
};

}  // namespace tensorweld::cuda
