// What the CUDA back end compiles a graph to. It is plain data, which the runtime executes with no compiler.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/signature.h"
#include "runtime/executable.h"

namespace tensorweld {

/// The GPU that a program is built for.
struct Target {
  int capability;  ///< 90 for 9.0.
  int multiprocessors;
  int shared_bytes_per_block;  ///< The most that a block can opt in to.
  int shared_bytes_per_multiprocessor;
  int64_t l2_bytes;
};

/// A pointer argument. The runtime aligns the memory that it owns to 256 bytes.
struct Buffer {
  enum class Space : uint8_t {
    Input,
    Output,
    Weight,     ///< As the model gave it. The runtime keeps a copy of each that the call plan uses.
    Constant,   ///< Program::constants
    Prepared,   ///< Written by the preparation plan and read by both.
    Temporary,  ///< Plan::temporary_bytes. It lives from the first step that names it to the last.
    Fault,      ///< A uint32 in mapped host memory. A kernel sets it to 1 + an index into Program::faults.
  };
  Space space;
  int index = 0;
  auto operator<=>(const Buffer&) const = default;
};

/// A strided tensor of 16-bit elements within a buffer, and the box that Hopper's copy engine takes from it at a time.
/// Axis 0 is the contiguous one. What lies outside `shape` reads as zero.
struct TensorMap {
  /// For an image with the axes (channel, x, y, image). A copy visits consecutive positions of a window, x first.
  struct Window {
    /// Along x and y, the window's corner runs from `lower` to at most `size - 1 + upper`. For a convolution, `lower`
    /// is minus the padding before, and `upper` is the padding after less (kernel - 1) * dilation.
    std::array<int, 2> lower, upper;
    std::array<int, 2> strides;
  };

  Buffer buffer;
  Size offset;  ///< In bytes, a multiple of 16.
  std::array<Size, 4> shape;
  std::array<Size, 3> strides;  ///< Of axes 1 to 3, in bytes, multiples of 16.
  std::array<int, 4> box;       ///< With a window: the channels, and the number of positions.
  int swizzle = 128;            ///< In bytes: 0, 32, 64 or 128.
  std::optional<Window> window;
};

/// A Buffer is passed as a pointer, a Size as an int64, and a TensorMap by value in the driver's 128 bytes.
using Argument = std::variant<Buffer, Size, TensorMap>;

/// The buffer that an argument points into, or null.
inline const Buffer* buffer_of(const Argument& argument) {
  const auto* map = std::get_if<TensorMap>(&argument);
  return map != nullptr ? &map->buffer : std::get_if<Buffer>(&argument);
}

struct Kernel {
  std::string name;    ///< Of its `extern "C"` entry point.
  std::string source;  ///< Generated. It includes the embedded headers.
  std::vector<std::byte> binary;
  int threads = 0;
  int shared_bytes = 0;  ///< Dynamic shared memory.
  int cluster = 1;       ///< Blocks of a cluster, along x.
};

/// One launch. It is skipped when its grid is empty. Its y or z is 0 for sizes that another step serves.
/// A kernel may take one more int64 than `arguments`, which says whether the launch before it is of its wave.
struct Step {
  int kernel;
  std::array<Size, 3> grid;
  std::vector<Argument> arguments;
  StepSummary summary;
  /// Steps that join each other form a wave. None of a wave's steps needs another, so they may run side by side.
  bool joins_previous = false;
};

/// Whether it is the input from which `step` finds a batch's padding.
inline bool is_padding_mask(const Step& step, const Argument& argument) {
  const auto* buffer = std::get_if<Buffer>(&argument);
  return step.summary.kernel == "live_rows" && buffer != nullptr && buffer->space == Buffer::Space::Input;
}

/// Steps that run in order, each chained to the one before by programmatic dependent launch where the GPU has it.
struct Plan {
  std::vector<Step> steps;
  std::vector<Size> temporary_bytes;
};

struct Program {
  Target target;
  Signature signature;
  std::vector<Kernel> kernels;
  std::vector<std::vector<std::byte>> constants;
  std::vector<int64_t> prepared_bytes;
  std::vector<std::string> faults;  ///< The messages of errors that kernels can raise.
  /// Runs once, at load, without dependent launch.
  Plan preparation;
  Plan call;
  /// The percentage of each multiprocessor's on-chip memory to use as shared memory. All kernels have the same, since
  /// only then can two share a multiprocessor.
  int shared_carveout = 100;
};

}  // namespace tensorweld
