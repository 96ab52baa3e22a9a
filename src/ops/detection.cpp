#include "ops/detection.h"

#include <array>
#include <limits>

#include "base/error.h"
#include "ops/formula.h"
#include "ops/movement.h"
#include "ops/statistics.h"

namespace tensorweld::ops {
namespace {

/// How the regions divide one axis of the image. Each formula is `[K, bins or 1, 1]`.
struct Bins {
  Formula start, width, samples;
  Size pixels;

  /// Where the sample of that number lies.
  Formula place(const Formula& sample) const { return start + (sample + 0.5) * width / samples; }
};

/// `axis` is 0 for rows and 1 for columns.
Bins bins_along(Builder& b, Value x, Value regions, int axis, const RoiAlign& options) {
  const int64_t count = axis == 0 ? options.height : options.width;
  const DType dtype = compute_type(x->dtype);
  const auto edge = [&](int column) {
    const Formula given(b, insert_axis(b, b.slice(regions, 1, column - axis, 1), 2));
    return given.to(dtype) * options.spatial_scale - (options.half_pixel ? 0.5 : 0);
  };
  const Formula extent = edge(3) - edge(1);
  const Formula width = (options.half_pixel ? extent : extent.at_least(1)) / static_cast<double>(count);
  const Formula bin = Formula(b, along_axis(b, b.iota(count), 1, 3)).to(dtype);
  const Formula samples = options.samples > 0 ? Formula(b, b.full(width->shape, options.samples, dtype))
                                              : width.apply(Function::Ceil).at_least(0);
  return {edge(1) + bin * width, width, samples, x->dim(1 + axis)};
}

/// The pixels that each bin reads along one axis, and their weights: both `[K, bins, taps]`.
struct Taps {
  Value pixels, weights;
};

/// Two taps for each sample of the bin that has the most. Other bins repeat their last, with no weight in a Sum.
Taps taps_of_samples(Builder& b, const Bins& bins, int64_t fixed_samples, Reduction reduction) {
  const Formula most = Formula(b, b.reduce(Reduction::Max, bins.samples, {0})).at_least(1).to(DType::Int64);
  const Size count = fixed_samples > 0 ? fixed_samples : b.read_size(most, 1, INT32_MAX, 4);
  const DType dtype = bins.start->dtype;
  const Formula tap(b, along_axis(b, b.iota(2 * count), 2, 3));
  const Formula place = bins.place((tap / 2).to(dtype).at_most(bins.samples - 1));
  const Formula pixels(b, size_as(b, bins.pixels, dtype));
  const Formula inside = ~(place.below(-1) | place.above(pixels)) & bins.samples.above(0);
  const Formula clamped = place.at_least(0).at_most(pixels - 1);
  const Formula low = clamped.apply(Function::Floor);
  const Formula is_high = tap.apply(Function::Rem, 2);
  const Formula weight = (clamped - low).where(is_high.equals(1), -(clamped - low) + 1);
  Value pixel = low.to(DType::Int64) + is_high;
  if (reduction == Reduction::Max) return {pixel, weight.where(inside, 0)};
  return {pixel, (weight / bins.samples).where(inside & (tap / 2).to(dtype).below(bins.samples), 0)};
}

/// Each bin's total weight on every pixel of the axis: `[K, bins, pixels]`. A pixel's weight falls linearly with the
/// distance, and a bin's samples are evenly spaced and, unless it has just one, at least half a pixel apart. So at most
/// a few are near any pixel, however large the bin is.
Value weights_of_pixels(Builder& b, const Bins& bins) {
  constexpr int64_t kNearby = 8;
  const DType dtype = bins.start->dtype;
  const auto widened = [&](const Formula& formula) { return Formula(b, insert_axis(b, formula, 3)); };
  const Bins each{widened(bins.start), widened(bins.width), widened(bins.samples), bins.pixels};
  const Formula pixels(b, size_as(b, bins.pixels, dtype));
  const Formula pixel = Formula(b, along_axis(b, b.iota(bins.pixels), 2, 4)).to(dtype);
  const Formula first = ((pixel - 1 - each.start) * each.samples / each.width - 1.5).apply(Function::Ceil).at_least(0);
  const Formula sample = first + Formula(b, along_axis(b, b.iota(kNearby), 3, 4)).to(dtype);
  const Formula place = each.place(sample);
  const Formula counts = sample.below(each.samples) & ~(place.below(-1) | place.above(pixels));
  const Formula distance = (place.at_least(0).at_most(pixels - 1) - pixel).apply(Function::Abs);
  const Formula weight = ((-distance + 1).at_least(0) / each.samples).where(counts, 0);
  return remove_axes(b, b.reduce(Reduction::Sum, weight, {3}), {3});
}

/// Reduces the weighted pixels of each bin.
Value pool_taps(Builder& b, Reduction reduction, Value x, Value images, const std::array<Bins, 2>& bins,
                int64_t fixed_samples) {
  const Taps rows = taps_of_samples(b, bins[0], fixed_samples, reduction);
  const Taps columns = taps_of_samples(b, bins[1], fixed_samples, reduction);
  // The axes are: region, row of bins, column of bins, row of taps, column of taps, channel.
  const auto as_rows = [&](Value v) { return b.reshape(v, {v->dim(0), v->dim(1), 1, v->dim(2), 1}); };
  const auto as_columns = [&](Value v) { return b.reshape(v, {v->dim(0), 1, v->dim(1), 1, v->dim(2)}); };
  const auto inside = [&](Value pixels, int axis) {
    return Formula(b, pixels).at_least(0).at_most(b.size_value(x->dim(axis) - 1));
  };
  Value pixels = b.gather(x, 0,
                          {along_axis(b, b.cast(images, DType::Int64), 0, 5), as_rows(inside(rows.pixels, 1)),
                           as_columns(inside(columns.pixels, 2))},
                          OutOfRange::Error);
  Value weights = insert_axis(b, b.mul(as_rows(rows.weights), as_columns(columns.weights)), 5);
  return b.cast(remove_axes(b, b.reduce(reduction, Formula(b, pixels).widened() * weights, {3, 4}), {3, 4}), x->dtype);
}

std::array<Bins, 2> checked_bins(Builder& b, Value x, Value regions, Value images, const RoiAlign& options) {
  if (x->rank() != 4 || !is_float(x->dtype) || images->rank() != 1 || regions->shape != Shape{images->dim(0), 4} ||
      options.height < 1 || options.width < 1) {
    throw UserError(
        "roi_align: expected a float image of rank 4, regions [K, 4], K indices and at least one bin, got "
        "{} {}, {}, {} and {} by {}",
        x->dtype, to_string(x->shape), to_string(regions->shape), to_string(images->shape), options.height,
        options.width);
  }
  return {bins_along(b, x, regions, 0, options), bins_along(b, x, regions, 1, options)};
}

}  // namespace

Value non_maximum_suppression(Builder& b, const Candidates& candidates, Value threshold, const Size& most) {
  const auto& [boxes, scores, eligible, labels, best] = candidates;
  if (scores->rank() != 2 || boxes->shape != Shape{scores->dim(0), scores->dim(1), 4}) {
    throw UserError("non-maximum suppression: expected boxes [R, N, 4] and scores [R, N], got {} and {}",
                    to_string(boxes->shape), to_string(scores->shape));
  }
  const Size& count = scores->dim(1);
  if (count == 0) return b.full({scores->dim(0), most}, int64_t{-1}, DType::Int64);
  Value ranked = eligible == nullptr ? scores : b.where(eligible, scores, b.identity(Reduction::Max, scores->dtype));
  Value order = b.sort(ranked, 1, true, best ? min(*best, count) : count);
  const auto in_order = [&](Value x, Value places) {
    return b.gather(x, 0, {positions(b, scores->shape, 0), places}, OutOfRange::Clamp);
  };
  Formula label(b, labels != nullptr ? b.cast(labels, DType::Int32) : b.scalar(int64_t{0}, DType::Int32));
  if (eligible != nullptr) label = label.where(eligible, -1);
  const Formula kept(
      b, b.suppress(in_order(boxes, order), in_order(b.broadcast(label, scores->shape), order), threshold, most));
  // The padding makes a row without boxes readable too.
  Value padded = b.pad(order, b.scalar(int64_t{-1}, DType::Int64), 1, 1, 0);
  return in_order(padded, kept + 1);
}

Value roi_align(Builder& b, Value x, Value regions, Value images, const RoiAlign& options) {
  const std::array<Bins, 2> bins = checked_bins(b, x, regions, images, options);
  const auto& [rows, columns] = bins;
  // Where the number of samples depends on data, two matrix products over whole axes give the same sums with no wait,
  // since a weight is a product of one for the row and one for the column. Beyond this many, a wait costs less.
  constexpr int64_t kMostProducts = int64_t{1} << 29;
  if (options.samples > 0 || (images->dim(0) * options.height * x->elements()).typical() > kMostProducts) {
    return pool_taps(b, Reduction::Sum, x, images, bins, options.samples);
  }
  const Size& count = images->dim(0);
  const Formula image(b, along_axis(b, b.gather(b.iota(x->dim(0)), 0, {images}, OutOfRange::Error), 0, 4));
  Value by_row = Formula(b, insert_axis(b, weights_of_pixels(b, rows), 2))
                     .where(image.equals(along_axis(b, b.iota(x->dim(0)), 2, 4)), 0);
  const Size lines = x->dim(0) * x->dim(1);
  Value by_column =
      b.broadcast(insert_axis(b, weights_of_pixels(b, columns), 1), {count, options.height, options.width, x->dim(2)});
  const auto pooled = [&](Value pixels) {
    Value strips =
        b.matmul(b.reshape(by_row, {count * options.height, lines}), b.reshape(pixels, {lines, x->dim(2) * x->dim(3)}));
    return Formula(b, b.matmul(by_column, b.reshape(strips, {count, options.height, x->dim(2), x->dim(3)})));
  };
  // A weight of zero would not keep an infinity or a NaN out of the other regions, so those are pooled apart.
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Formula wide = Formula(b, x).widened();
  const auto infinities = [&](Value are_others, double infinity) {
    Value are_met = pooled((~Formula(b, are_others)).to(wide->dtype)).above(0);
    return Formula(b, b.scalar(infinity, wide->dtype)).where(are_met, 0);
  };
  const Formula low = wide.below(kInfinity);
  const Formula high = wide.above(-kInfinity);
  return (pooled(wide.where(low & high, 0)) + infinities(low, kInfinity) + infinities(high, -kInfinity)).to(x->dtype);
}

Value roi_align_max(Builder& b, Value x, Value regions, Value images, const RoiAlign& options) {
  return pool_taps(b, Reduction::Max, x, images, checked_bins(b, x, regions, images, options), options.samples);
}

}  // namespace tensorweld::ops
