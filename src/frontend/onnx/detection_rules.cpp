#include "frontend/onnx/rules.h"
#include "ops/detection.h"
#include "ops/images.h"
#include "ops/movement.h"
#include "ops/selection.h"

namespace tensorweld::from_onnx {
namespace {

/// Boxes `[..., 4]` as their lower corner, then their upper one.
Value ordered_corners(Builder& b, Value boxes, bool centre_and_size) {
  const Formula first = Formula(b, b.slice(boxes, -1, 0, 2)).widened(),
                second = Formula(b, b.slice(boxes, -1, 2, 2)).widened();
  if (centre_and_size) return b.concat({first - second * 0.5, first + second * 0.5}, -1);
  return b.concat({first.at_most(second), first.at_least(second)}, -1);
}

Results non_max_suppression(const Call& c) {
  Builder& b = c.b;
  Value scores = c.with_rank(1, 3);
  const Size batch = scores->dim(0), classes = scores->dim(1), count = scores->dim(2);
  Value boxes = ordered_corners(b, c.constraints.reshape(c[0], {batch, 1, count, 4}), c.flag("center_point_box"));
  ops::Candidates candidates{b.reshape(b.broadcast(boxes, {batch, classes, count, 4}), {batch * classes, count, 4}),
                             b.reshape(scores, {batch * classes, count})};
  if (c.optional(4) != nullptr) candidates.eligible = Formula(b, candidates.scores).above(c.scalar(4));
  Value limit = c.optional(2) != nullptr ? c.scalar(2) : b.size_value(0);
  // A limit that is not known yet is applied afterwards, so that a call waits only once.
  const std::optional<Shape> known = c.folder.sizes(limit);
  const Size most = known ? max(min(known->front(), count), 0) : count;
  Value threshold = c.optional(3) != nullptr ? c.scalar(3) : b.scalar(0.0, DType::Float32);
  const Formula kept(b,
                     b.reshape(ops::non_maximum_suppression(b, candidates, threshold, most), {batch, classes, most}));
  std::vector<Value> columns = ops::nonzero_coordinates(b, kept.above(-1) & Formula(b, b.iota(most)).below(limit));
  columns[2] = b.gather(kept, 0, columns, OutOfRange::Clamp);
  for (Value& column : columns) column = ops::insert_axis(b, column, 1);
  return b.concat(columns, 1);
}

/// TensorRT's plugin: the best boxes of all classes together, padded with zeros to a fixed number.
Results efficient_nms(const Call& c) {
  // The plugin looks no further than this many candidates of an image.
  constexpr int64_t kCandidates = 4096;
  Builder& b = c.b;
  const DType dtype = c[0]->dtype;
  const Size batch = c.with_rank(1, 3)->dim(0), count = c[1]->dim(1), classes = c[1]->dim(2), total = count * classes;
  const bool centred = c.flag("box_coding");
  Formula boxes(b, c.constraints.reshape(c.wide(0), {batch, count, c[0]->rank() == 4 ? c[0]->dim(2) : 1, 4}));
  if (c.optional(2) != nullptr) {
    const auto half = [&](Value x, int index) { return Formula(b, b.slice(x, -1, 2 * index, 2)); };
    Value anchors = ops::insert_axis(b, c.wide(2), -2);
    if (!centred) {
      anchors = ordered_corners(b, anchors, false);
      boxes = Formula(b, b.concat({half(boxes, 0) + half(anchors, 0), half(boxes, 1) + half(anchors, 1)}, -1));
    } else {
      boxes = Formula(b, b.concat({half(boxes, 0) * half(anchors, 1) + half(anchors, 0),
                                   half(boxes, 1).apply(Function::Exp) * half(anchors, 1)},
                                  -1));
    }
  }
  Value corners =
      b.reshape(b.broadcast(ordered_corners(b, boxes, centred), {batch, count, classes, 4}), {batch, total, 4});
  Formula scores(b, b.reshape(c.wide(1), {batch, total}));
  if (c.flag("score_activation")) scores = scores.apply(Function::Sigmoid);
  const Formula labels(
      b, b.broadcast(Formula(b, b.iota(total)).apply(Function::Rem, b.size_value(classes)), scores->shape));
  const Formula eligible =
      ~scores.below(c.real("score_threshold")) & ~labels.equals(b.size_value(c.integer("background_class", -1)));
  const ops::Candidates candidates{corners, scores, eligible, c.flag("class_agnostic") ? nullptr : Value(labels),
                                   min(total, kCandidates)};
  const Formula kept(b, ops::non_maximum_suppression(b, candidates, b.scalar(c.real("iou_threshold"), DType::Float32),
                                                     c.count("max_output_boxes")));
  const auto chosen = [&](Value x) {
    Value picked = b.gather(x, 0, {ops::positions(b, kept->shape, 0), kept}, OutOfRange::Clamp);
    return Formula(b, picked).where(ops::reshape_axes(b, kept.above(-1), 2, 2, Shape(x->rank() - 2, 1)), 0);
  };
  return {b.reduce(Reduction::Sum, kept.above(-1).to(DType::Int32), {1}), chosen(corners).to(dtype),
          chosen(scores).to(dtype), chosen(labels).to(DType::Int32)};
}

Results roi_align(const Call& c) {
  const bool half_pixel =
      c.opset >= 16 && c.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
  const ops::RoiAlign options{c.count("output_height", 1), c.count("output_width", 1), c.real("spatial_scale", 1),
                              std::max<int64_t>(c.integer("sampling_ratio", 0), 0), half_pixel};
  const auto align = c.choice("mode", {"avg", "max"}) == 0 ? ops::roi_align : ops::roi_align_max;
  Value regions = c.with_rank(1, 2), images = c.constraints.conform(c.with_rank(2, 1), 0, regions->dim(0));
  return ops::to_channels_first(c.b,
                                align(c.b, ops::to_channels_last(c.b, c.with_rank(0, 4)), regions, images, options));
}

Results max_roi_pool(const Call& c) {
  Builder& b = c.b;
  const Formula regions = Formula(b, c.with_rank(1, 2)).widened();
  const auto column = [&](int index) {
    return Formula(b, ops::reshape_axes(b, b.slice(regions, 1, index, 1), 1, 2, {1, 1, 1, 1}));
  };
  Value y =
      b.gather(c.with_rank(0, 4), 0, {b.reshape(column(0).to(DType::Int64), {regions->dim(0)})}, OutOfRange::Error);
  Value lowest = b.identity(Reduction::Max, y->dtype);
  // Each pass pools the last axis and puts the bins before the other spatial axis.
  for (int axis = 1; axis >= 0; --axis) {
    const auto edge = [&](int index) {
      const Formula scaled = column(index) * c.real("spatial_scale", 1);
      return (scaled + scaled.apply(Function::Sign) * 0.5).apply(Function::Trunc);
    };
    const int64_t bins = c.integers("pooled_shape").at(axis);
    const Formula start = edge(2 - axis), size = (edge(4 - axis) - start + 1).at_least(1) / static_cast<double>(bins);
    const Formula bin = Formula(b, ops::along_axis(b, b.iota(bins), 2, 5)).to(start->dtype);
    const Formula pixel = Formula(b, b.iota(y->dim(3))).to(start->dtype) - start;
    Value inside =
        ~pixel.below((bin * size).apply(Function::Floor)) & pixel.below(((bin + 1) * size).apply(Function::Ceil));
    y = ops::remove_axes(b, b.reduce(Reduction::Max, b.where(inside, ops::insert_axis(b, y, 2), lowest), {4}), {4});
  }
  return Formula(b, y).where(~Formula(b, y).equals(lowest), 0);
}

}  // namespace

Rules detection_rules() {
  return {{"NonMaxSuppression", non_max_suppression},
          {"RoiAlign", roi_align},
          {"MaxRoiPool", max_roi_pool},
          {"EfficientNMS_TRT", efficient_nms},
          {"TRT.EfficientNMS_TRT", efficient_nms}};
}

}  // namespace tensorweld::from_onnx
