// Writes the source of one kernel and the step that launches it.
#pragma once

#include <set>

#include "backend/cuda/plan_builder.h"
#include "base/format.h"

namespace tensorweld::cuda {

/// The name of a dtype in device code.
std::string_view device_type(DType dtype);
/// The function object that does a reduction in device code.
std::string_view combiner_of(Reduction reduction);
/// The value of `dtype` that has these bits.
std::string literal_code(DType dtype, uint64_t bits);
/// A float literal that reads back exactly.
std::string float_literal(double value);

/// The struct that tells a kernel template about its problem: constants, functions and accessors.
class Problem {
 public:
  template <class T>
  void constant(std::string_view name, const T& value) {
    add(formatted("static constexpr {} {} = {};", std::is_same_v<T, bool> ? "bool" : "int", name, value));
  }
  /// Adds a member, which may have several lines.
  void add(std::string_view code);
  /// Adds a function that takes nothing and gives `value`.
  void getter(std::string_view type, std::string_view name, std::string_view value) {
    add(formatted("TW_INLINE {} {}() const {{ return {}; }}", type, name, value));
  }
  const std::string& members() const { return members_; }

 private:
  std::string members_;
};

struct Geometry {
  Size blocks;
  int threads;
  int shared_bytes = 0;
  int cluster = 1;
  /// How many blocks a multiprocessor's registers must hold.
  int resident_blocks = 1;
  /// 0 for sizes that another step of the same variant serves.
  Size serves = 1;
};

/// Every problem of a kernel derives from one struct of its arguments, which generated code knows as `p`.
class KernelWriter {
 public:
  explicit KernelWriter(PlanBuilder& plan) : plan_(&plan) {}

  PlanBuilder& plan() const { return *plan_; }

  // Each gives the name of an argument, and adds it if it is new.
  std::string pointer(Buffer buffer, DType dtype);
  std::string size_argument(const Size& size);
  std::string tensor_map(TensorMap map);
  /// A literal, or the name of an argument.
  std::string size(const Size& size) { return size.is_constant() ? size.to_string() : size_argument(size); }
  void add_size(Problem& problem, std::string_view name, const Size& value) {
    problem.getter("Index", name, size(value));
  }
  /// Whether to go through the data from its end: a kernel starts where the one before ended, as L2 still holds that.
  std::string turn_round();
  /// A statement, on the arguments `owner`, that raises an error.
  std::string raise(const std::string& message, std::string_view owner = "p.");

  /// Notes that indices run up to `count`, which decides their type.
  void reach(const Size& count) { is_large_ |= count.max() >= int64_t{1} << 30; }
  void include(std::string_view header) { headers_.emplace(header); }
  /// Gives the name of its struct.
  std::string add_problem(const Problem& problem);
  /// Adds a problem, and gives the body that runs a kernel template on it.
  std::string run(std::string_view kernel_template, const Problem& problem);
  /// Credits the kernel with the nodes of a group, for the report.
  void describe(const Group& group);

  /// `body` has the arguments as `arguments`.
  void finish(std::string_view name, std::string_view body, const Geometry& launch, std::string_view tiling = {});

 private:
  struct Parameter {
    std::string type, name;
    Argument argument;
  };

  PlanBuilder* plan_;
  std::vector<Parameter> parameters_;
  std::set<std::string, std::less<>> headers_;
  std::vector<std::string> problems_;
  std::vector<std::string> operations_, layers_;
  bool is_large_ = false, runs_backward_ = false;
};

/// `size` as code, given the code of each atom.
std::string size_code(const Size& size, const std::function<std::string(const Size::Atom&)>& atom_code);

}  // namespace tensorweld::cuda
