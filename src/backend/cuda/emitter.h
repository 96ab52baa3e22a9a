// Turns graph values into the statements of an accessor.
#pragma once

#include "backend/cuda/accessor.h"

namespace tensorweld::cuda {

/// Computes a value at symbolic coordinates, inlining all beneath it down to what is in memory.
///
/// Coordinates that contain `lane()` stand for a vector. Loads are then as wide as the index arithmetic proves safe.
class Emitter : public AccessorCode {
 public:
  Emitter(KernelWriter& kernel, int width) : AccessorCode(kernel) { set_width(width); }

  int width() const { return width_; }
  void set_width(int width);
  /// Runs over the elements of a vector.
  const Size& lane() const { return lane_; }

  Variable value(Value node, const Coordinates& at) { return value(node, at, {}); }
  /// Computes `node` even though it is in memory.
  void compute_here(Value node) { computed_here_.insert(node); }
  /// `node` is `variable`, wherever it is read.
  void bind(Value node, Variable variable) { bound_.insert_or_assign(node, std::move(variable)); }
  /// `moments` are the parameter `moments` of `finish`, wherever they are read.
  void bind_moments(Value moments) { bound_moments_ = moments; }

  Variable converted(const Variable& variable, DType dtype, int width);
  /// Writes a vector that starts at `offset`, if `condition` holds. Gives it as written.
  Variable store(Value node, const Size& offset, const Variable& variable, Buffer buffer,
                 std::string_view condition = "valid");

  struct Selection {
    Coordinates at;
    /// Whether the indices are in range; empty if they always are.
    std::string inside;
  };
  /// The element of its first operand that a Gather reads, or a Scatter writes, for the element `at` of `moved`.
  Selection select_indexed(Value node, int axis, OutOfRange out_of_range, const Coordinates& at,
                           const std::string& guard = {});

 private:
  /// A guard is the name of a bool under which alone loads may happen, or empty.
  using Guard = std::string;
  struct Branch {
    bool possible;
    Guard guard;
  };

  Variable value(Value node, const Coordinates& at, const Guard& guard);
  std::optional<Variable> try_vector(Value node, const Coordinates& at, const Guard& guard);
  Variable lane_by_lane(Value node, const Coordinates& at, const Guard& guard);

  std::optional<Variable> read(Value node, const Coordinates& at, const Guard& guard);
  std::optional<Variable> moments(Value node, const Coordinates& at, const Guard& guard);
  Variable literal(Value constant);
  Variable integer(const Size& size);
  Variable map(Value node, const Coordinates& at, const Guard& guard);
  Variable reduce(Value node, const Coordinates& at, const Guard& guard);
  std::optional<Variable> concat(Value node, const Coordinates& at, const Guard& guard);
  std::optional<Variable> padded(Value node, const Coordinates& source, const std::vector<Size>& margins,
                                 const Guard& guard);
  std::optional<Variable> pad(Value node, const Coordinates& at, const Guard& guard);
  std::optional<Variable> unfold(Value node, const Coordinates& at, const Guard& guard);
  std::optional<Variable> gather(Value node, const Coordinates& at, const Guard& guard);

  bool varies(const Size& size) const { return width_ > 1 && size.depends_on(lane_name_); }
  Size at_lane(const Size& size, int lane) const { return width_ > 1 ? size.substitute(lane_name_, lane) : size; }
  /// The branch on which no margin is negative, unless lanes may differ on that.
  std::optional<Branch> branch(const std::vector<Size>& margins, const Guard& guard);
  Variable apply(std::string_view function, const std::vector<Variable>& operands, DType dtype);
  Variable choose(const Guard& condition, Variable chosen, Variable other, Value other_node);

  int width_ = 1;
  Size lane_;
  std::string lane_name_;
  std::unordered_set<Value> computed_here_;
  std::unordered_map<Value, Variable> bound_;
  Value bound_moments_ = nullptr;
  std::unordered_map<std::string, Variable> emitted_;
};

/// An accessor that gives vectors of `value`, seen as `shape`, along the last axis.
class Reader {
 public:
  Reader(KernelWriter& kernel, Value value, const Shape& shape, int width);

  Registers registers() const { return code_.registers(); }
  bool is_early() const { return code_.is_early(); }
  /// The vectors have `dtype` if that is given, and otherwise whichever costs least.
  std::string to_struct(std::string_view name, std::optional<DType> dtype = std::nullopt);

 private:
  Emitter code_;
  Variable result_;
};

/// The message for an index that is outside an axis of `node`'s first operand.
std::string out_of_range_message(Value node, int axis);

}  // namespace tensorweld::cuda
