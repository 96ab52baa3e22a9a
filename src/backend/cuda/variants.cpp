#include "backend/cuda/variants.h"

#include <algorithm>
#include <cmath>

namespace tensorweld::cuda {
namespace {

/// A variant serves up to twice the rows of the next. Beyond these, a matmul has one tile of rows or several waves.
constexpr int64_t kFewestRows = 64;
constexpr int64_t kMostRows = 16384;
/// Matmuls with fewer weights take about the same time under any tiling.
constexpr int64_t kLeastWeights = int64_t{1} << 17;

/// The varying rows that matter most: the fewest among the heavy matmuls, since few rows are the hardest to tile.
std::optional<Size> deciding_rows(const Fusion& fusion) {
  std::vector<MatmulShape> shapes;
  for (const Group& group : fusion.groups) {
    if (group.family != Family::Matmul && group.family != Family::Matvec) continue;
    const MatmulShape shape(*group.anchor);
    if (!shape.rows.is_constant() && (shape.depth * shape.columns).value() >= kLeastWeights) shapes.push_back(shape);
  }
  if (shapes.empty()) return std::nullopt;
  const int64_t heaviest = std::ranges::max(shapes, {}, &MatmulShape::typical_products).typical_products();
  std::erase_if(shapes, [&](const MatmulShape& shape) { return shape.typical_products() < heaviest / 4; });
  return std::ranges::min(shapes, {}, [](const MatmulShape& shape) { return shape.rows.typical(); }).rows;
}

/// The example's sizes, all scaled alike as far as their ranges allow, so that there are at most `most` rows.
Bindings scaled_to(const Size& rows, int64_t most) {
  const auto scaled = [&](double exponent) {
    Bindings sizes;
    for (const Size& symbol : rows.symbols()) {
      const double value = static_cast<double>(std::max<int64_t>(symbol.typical(), 1)) * std::exp2(exponent);
      sizes[symbol.to_string()] =
          std::clamp<int64_t>(std::max<int64_t>(std::llround(value), 1), symbol.min(), symbol.max());
    }
    return sizes;
  };
  // Upward in small steps, so that no product of sizes overflows.
  double exponent = -24;
  while (exponent < 16 && rows.evaluate(scaled(exponent + 0.125)) <= most) exponent += 0.125;
  return scaled(exponent);
}

}  // namespace

Size is_within(const Size& size, int64_t above, int64_t most) {
  const auto is_positive = [](const Size& margin) { return min(max(margin, 0), 1); };
  return (above < size.min() ? 1 : is_positive(size - above)) * (most >= size.max() ? 1 : is_positive(most + 1 - size));
}

std::vector<Variant> variants_of(const Fusion& fusion) {
  const std::optional<Size> rows = deciding_rows(fusion);
  if (!rows) return {{}};
  std::vector<Variant> variants;
  for (int64_t edge = kMostRows; edge >= kFewestRows; edge /= 2) {
    const int64_t most = edge == kMostRows ? Size::kUnbounded : edge;
    const int64_t above = edge == kFewestRows ? -1 : edge / 2;
    if (above >= rows->max() || most < rows->min()) continue;
    const bool has_example = above < rows->typical() && rows->typical() <= most;
    variants.push_back({is_within(*rows, above, most), has_example ? Bindings{} : scaled_to(*rows, edge)});
  }
  return variants;
}

int64_t typical(Size size, const Bindings& sizes) {
  for (const auto& [name, value] : sizes) size = size.substitute(name, value);
  return size.typical();
}

}  // namespace tensorweld::cuda
