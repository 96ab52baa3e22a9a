#pragma once

#include <unordered_map>

#include "passes/rewrite.h"

namespace tensorweld {

/// The Normalize whose rows a matmul by weights reads, if its scale and bias are known at load; or null.
Value normalization_before(Value product);
/// The greatest length of its rows before the scale and the bias.
double radius_of(Value normalize);

/// Finds magnitudes that values cannot exceed, whatever the inputs are.
///
/// They start at normalisations, whose rows lie on a sphere, and pass through one matmul. So a bound is about the
/// square root of the width times a typical value. What would multiply that slack gets no bound.
class Bounds {
 public:
  /// For a value of the old graph: a float32 of rank 0 in the new one that is known at load, or null.
  Value of(Rewriter& r, Value old);

 private:
  Value find(Rewriter& r, Value old);
  Value of_map(Rewriter& r, Value old);

  std::unordered_map<Value, Value> found_;
};

}  // namespace tensorweld
