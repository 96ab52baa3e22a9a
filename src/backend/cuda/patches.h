// Which convolutions patch_convolution.cuh takes, and how. It explains the terms.
#pragma once

#include <array>
#include <optional>

#include "ir/graph.h"

namespace tensorweld::cuda {

/// Of the tile that has all columns.
constexpr int64_t kMostPatchColumns = 128;

/// The window of a matmul's input, with y first. Two pixels of a pair count as one.
struct PatchWindow {
  Value unfold;
  std::array<int, 2> taps, strides, dilations;
  int cells;
  bool is_paired;

  static std::optional<PatchWindow> of(const Node& matmul);

  /// Whether the image's channels were padded for this kernel, which alone is then quick.
  bool is_needed() const { return unfold->inputs[0]->is<op::Pad>() && cells == 1; }
  /// The pixels under `results` neighbouring results.
  int reach(int axis, int results) const {
    return (results - 1) * strides.at(axis) + (taps.at(axis) - 1) * dilations.at(axis) + 1;
  }
  Size tiles(int lines, int runs) const {
    return unfold->dim(0) * ceil_div(unfold->dim(1), lines) * ceil_div(unfold->dim(2), 16 * runs);
  }
  /// Of a tile. Each plane starts some banks after the last, so that a warp's stores spread over them.
  int plane_cells(int lines, int runs) const;
};

/// For a convolution of fewer than 8 channels that the kernel can take on any GPU: the channels to pad them to.
std::optional<int64_t> patch_channels(const Node& convolution);

}  // namespace tensorweld::cuda
