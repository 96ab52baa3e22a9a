// Operators whose results have sizes that depend on data, and those that tensorweld's handover adds to a program.
#include <algorithm>

#include "base/error.h"
#include "frontend/aten/rules.h"
#include "ops/detection.h"
#include "ops/images.h"
#include "ops/movement.h"
#include "ops/selection.h"

namespace tensorweld::aten {
namespace {

using ops::Formula;
using ops::UniqueOrder;

Value flat(Call& c, Value x) { return c.b.reshape(x, {x->elements()}); }

/// The inverse and the counts are empty unless they were asked for.
template <UniqueOrder kOrder>
Values unique(Call& c) {
  const bool has_axis = c.has("dim") && c.self()->rank() > 0;
  const ops::Unique found =
      ops::unique(c.b, has_axis ? c.self() : flat(c, c.self()), has_axis ? c.axis("dim") : 0, kOrder);
  Values results{found.values, has_axis ? found.inverse : c.b.reshape(found.inverse, c.self()->shape), found.counts};
  results.resize(c.result_count());
  for (size_t i = 1; i < results.size(); ++i) {
    results[i] =
        element_count(c.shape(i)) == 0 ? c.b.full(c.shape(i), false, c.dtype(i)) : c.b.cast(results[i], c.dtype(i));
  }
  return results;
}

/// `0` as often as the first count says, then `1`, and so on.
Value repeated_positions(Call& c, Value counts) {
  const Formula wide = Formula(c.b, flat(c, counts)).to(DType::Int64);
  // A negative count makes the total one too, which is an error.
  const Formula total = Formula(c.b, c.b.reduce(Reduction::Sum, wide, {0}))
                            .where(~Formula(c.b, c.b.reduce(Reduction::Max, wide.below(0), {0})), -1);
  const Size length = c.has("output_size") ? c.size("output_size") : c.b.read_size(total);
  // Each element moves on by one for every run that ends before it.
  Value ends = c.b.scan(Reduction::Sum, wide, 0);
  Value steps = c.b.scatter(c.b.full({length + 1}, false, DType::Int64), 0, {ends}, c.b.scalar(true, DType::Int64),
                            OutOfRange::Error, Reduction::Sum);
  return c.b.scan(Reduction::Sum, c.b.slice(steps, 0, 0, length), 0);
}

Value repeat_by_tensor(Call& c) {
  Value x = c.has("dim") ? c.self() : flat(c, c.self());
  const int axis = c.has("dim") ? c.axis("dim") : 0;
  Value counts = c.b.broadcast(flat(c, c.tensor("repeats")), {x->dim(axis)});
  return c.b.gather(x, axis, {repeated_positions(c, counts)}, OutOfRange::Error);
}

Value count_bins(Call& c) {
  const Formula bins(c.b, c.operand(0, DType::Int64));
  const Formula highest(c.b, c.b.reduce(Reduction::Max, bins, {0}));
  const Size count = c.b.read_size((highest.at_least(-1) + 1).at_least(c.operand("minlength", DType::Int64)));
  Value weights = c.has("weights") ? c.operand("weights", c.dtype()) : c.b.scalar(true, c.dtype());
  return c.b.scatter(c.b.full({count}, false, c.dtype()), 0, {bins}, weights, OutOfRange::Error, Reduction::Sum);
}

Value suppress(Call& c) {
  Value boxes = c.self();
  const Size& count = boxes->dim(0);
  const ops::Candidates candidates{ops::insert_axis(c.b, boxes, 0), ops::insert_axis(c.b, c.tensor("scores"), 0)};
  const Formula kept(
      c.b, flat(c, ops::non_maximum_suppression(c.b, candidates, c.operand("iou_threshold", DType::Float32), count)));
  Value found = c.b.reduce(Reduction::Sum, kept.above(-1).to(DType::Int64), {0});
  return c.b.slice(kept, 0, 0, c.b.read_size(found, 0, count.max(), count.typical()));
}

Value roi_align(Call& c) {
  Value regions = c.tensor("rois");
  const ops::RoiAlign options{c.integer("pooled_height"), c.integer("pooled_width"), c.number("spatial_scale"),
                              std::max<int64_t>(c.integer("sampling_ratio"), 0), c.flag("aligned")};
  Value images = c.b.cast(flat(c, c.b.slice(regions, 1, 0, 1)), DType::Int64);
  return ops::to_channels_first(
      c.b, ops::roi_align(c.b, ops::to_channels_last(c.b, c.self()), c.b.slice(regions, 1, 1, 4), images, options));
}

Values require(Call& c) {
  c.b.require(c.size("holds"), std::string(c.text("message")));
  return {};
}

Values custom_kernel(Call& c) {
  const Shape grid = c.sizes("grid");
  op::Custom custom{std::string(c.text("kernel")),
                    std::string(c.text("source")),
                    {grid.at(0), grid.at(1), grid.at(2)},
                    static_cast<int>(std::min<int64_t>(c.integer("threads"), INT32_MAX)),
                    static_cast<int>(std::min<int64_t>(c.integer("shared_bytes"), INT32_MAX)),
                    c.scalars("scalars")};
  for (size_t i = 0; i < c.result_count(); ++i) {
    if (c.data.is_open(element_count(c.shape(i)))) throw UserError("the size of its result depends on the data");
    custom.results.push_back({{}, c.dtype(i), c.shape(i)});
  }
  return c.b.custom(std::move(custom), c.tensors("tensors"));
}

constexpr Rule kSelectionRules[] = {
    {"nonzero argwhere", [](Call& c) { return ops::nonzero(c.b, c.self()); }},
    {"nonzero_numpy where",
     [](Call& c) { return ops::nonzero_coordinates(c.b, c.self()->rank() == 0 ? flat(c, c.self()) : c.self()); }},
    {"masked_select", [](Call& c) { return ops::masked_select(c.b, c.self(), c.tensor("mask")); }},
    {"_unique _unique2 unique_dim", unique<UniqueOrder::Sorted>},
    {"unique_consecutive", unique<UniqueOrder::Consecutive>},
    {"repeat_interleave.Tensor", [](Call& c) { return c.b.cast(repeated_positions(c, c.self()), c.dtype()); }},
    {"repeat_interleave.self_Tensor", repeat_by_tensor},
    {"bincount", count_bins},
    {"torchvision.nms", suppress},
    {"torchvision.roi_align", roi_align},
    {"tensorweld.require", require},
    {"tensorweld.kernel", custom_kernel},
};

}  // namespace

std::span<const Rule> selection_rules() { return kSelectionRules; }

}  // namespace tensorweld::aten
