// Generates accessors: the structs through which kernel templates read and write values.
//
// An accessor works on one short vector, in three calls that a template places where they hide the most latency:
//   prepare(p, coordinates...)   index arithmetic, and loads of what no kernel has written; may precede the wait
//   fetch(p)                     the other loads
//   finish(p, ...)               arithmetic and stores
#pragma once

#include "backend/cuda/kernel_writer.h"

namespace tensorweld::cuda {

/// A vector in generated code.
struct Variable {
  std::string name;
  /// A 16-bit float stays so until arithmetic needs it, and is float32 afterwards.
  DType dtype;
  /// 1 if all the vector's elements are the same.
  int width;
  /// It is zero wherever the guard that it was read under fails.
  bool is_zero_outside = false;

  std::string element(std::string_view index) const;
};

/// The 32-bit registers that an accessor's loads fill: of what no kernel writes, which is mostly weights, and the rest.
struct Registers {
  int early = 0, late = 0;

  int total() const { return early + late; }
};

/// The statements of one accessor.
class AccessorCode {
 public:
  enum class Call : uint8_t { Prepare, Fetch, Finish };

  explicit AccessorCode(KernelWriter& kernel) : kernel_(&kernel) {}

  KernelWriter& kernel() const { return *kernel_; }

  /// Adds a parameter of `prepare` that is below `count` and a multiple of `step`.
  Size coordinate(const Size& count, int step = 1);

  /// Adds a variable and gives its name. In `code`, `$` stands for that name. It is computed as late as can be, and
  /// not before `earliest`.
  std::string define(std::string type, std::string code, Call earliest = Call::Prepare);
  /// The same, but as early as can be.
  std::string load(std::string type, std::string code, Call earliest);
  /// Adds a statement to `finish`.
  void act(std::string code) { define({}, std::move(code), Call::Finish); }

  /// The code of an index.
  std::string index(const Size& size);
  /// A variable of type Index, below `count`, as a size.
  Size as_index(const std::string& variable, const Size& count);

  Registers registers() const { return registers_; }
  int loads() const { return loads_; }
  void count_load(int registers, bool early) {
    (early ? registers_.early : registers_.late) += registers;
    ++loads_;
  }
  /// Whether `fetch` has nothing to do.
  bool is_early() const;
  /// Leaves every load to `finish`, for when they are too many to hold at once.
  void load_late() { loads_late_ = true; }

  /// The struct. `parameters` are those of `finish` after `p`, and `result` is what it returns, if anything.
  std::string to_struct(std::string_view name, std::string_view parameters, std::string_view result) const;

 private:
  struct Statement {
    std::string type, code;
    std::vector<int> operands;
    Call earliest;
    bool is_load;
  };

  std::string add(Statement statement);
  std::string atom_code(const Size::Atom& atom);

  KernelWriter* kernel_;
  std::vector<Statement> statements_;
  std::unordered_map<std::string, std::string> by_code_, index_variables_;
  int coordinates_ = 0, loads_ = 0;
  Registers registers_;
  bool loads_late_ = false;
};

std::string vector_type(DType dtype, int width);

}  // namespace tensorweld::cuda
