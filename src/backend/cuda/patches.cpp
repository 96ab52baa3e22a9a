#include "backend/cuda/patches.h"

#include <algorithm>

#include "backend/cuda/candidates.h"
#include "backend/cuda/families.h"
#include "backend/cuda/indexing.h"

namespace tensorweld::cuda {
namespace {

/// No GPU has shared memory for a patch of more.
constexpr int64_t kMostPatchChannels = 1024;

/// Beyond these, a patch has many pixels that few windows share.
bool suits_patches(const Window& window, DType dtype, const Size& columns) {
  const auto is_small = [](int64_t step) { return step <= 2; };
  return window.size.size() == 2 && is_narrow_float(dtype) && columns.max() <= kMostPatchColumns &&
         std::ranges::all_of(window.stride, is_small) && std::ranges::all_of(window.dilation, is_small) &&
         window.size[0] * window.size[1] > 1 && std::ranges::max(window.size) <= 9;
}

bool can_pair(const Window& window) { return window.stride[1] == 2 && window.dilation[1] == 1; }

}  // namespace

std::optional<PatchWindow> PatchWindow::of(const Node& matmul) {
  Value windows = without_reshapes(matmul.inputs[0]);
  const bool is_widened = windows->op == Op(op::Pad{4, 0, 1}) && uniform_value(windows->inputs[1]) == 0.0;
  Value unfold = is_widened ? windows->inputs[0] : windows;
  const MatmulShape shape(matmul);
  if (!unfold->is<op::Unfold>() || shape.batch != 1 || !unfold->dim(-1).is_constant() ||
      unfold->dim(-1).value() > kMostPatchChannels)
    return std::nullopt;
  const Window& window = unfold->as<op::Unfold>()->window;
  if (!suits_patches(window, unfold->dtype, shape.columns) ||
      shape.depth != element_count(std::span(windows->shape).last(3))) {
    return std::nullopt;
  }
  const auto pair_of = [](const auto& values) {
    return std::array{static_cast<int>(values[0]), static_cast<int>(values[1])};
  };
  const auto channels = static_cast<int>(unfold->dim(-1).value());
  PatchWindow result{unfold, pair_of(window.size), pair_of(window.stride), pair_of(window.dilation), channels / 8,
                     false};
  if (channels % 8 == 0 && !is_widened) return result;
  result.taps[1] = static_cast<int>(divide_up(result.taps[1], 2));
  if (channels != 4 || !can_pair(window) || windows->dim(4) != 2 * result.taps[1]) return std::nullopt;
  result.strides[1] = result.cells = 1;
  result.is_paired = true;
  return result;
}

int PatchWindow::plane_cells(int lines, int runs) const {
  const int used = reach(0, lines) * strides[1] * static_cast<int>(divide_up(reach(1, 16 * runs), strides[1]));
  const int shift = cells == 2 ? 4 : cells == 4 ? 2 : 1;
  return used + ((shift - used) & 7);
}

std::optional<int64_t> patch_channels(const Node& convolution) {
  constexpr int64_t kMostWeightBytes = 40 << 10;
  const Window& window = convolution.as<op::Convolution>()->window;
  Value image = convolution.inputs[0];
  const Size& outputs = convolution.dim(-1);
  if (!image->dim(-1).is_constant() || image->dim(-1).value() >= 8 || !suits_patches(window, image->dtype, outputs)) {
    return std::nullopt;
  }
  const int64_t channels = image->dim(-1).value() <= 4 && can_pair(window) ? 4 : 8;
  const int64_t depth = window.size[0] * divide_up(window.size[1] * channels, 8) * 8;
  return 2 * depth * divide_up(outputs.max(), 16) * 16 <= kMostWeightBytes ? std::optional(channels) : std::nullopt;
}

}  // namespace tensorweld::cuda
