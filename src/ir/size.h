#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tensorweld {

/// Values of named sizes.
using Bindings = std::map<std::string, int64_t, std::less<>>;

/// An integer known at compile time, or an expression in named integers that have ranges.
///
/// It serves for tensor sizes and for the index arithmetic of generated kernels. The form is canonical, a sum of
/// products of atoms, so `==` compares structure: true means equal for all values, false means not known to be.
class Size {
 public:
  /// Bounds saturate here, which stands for "no bound".
  static constexpr int64_t kUnbounded = int64_t{1} << 62;

  struct Atom;
  struct Term {
    int64_t coefficient;
    std::vector<std::shared_ptr<const Atom>> factors;
  };

  Size(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor): integers are sizes.
  /// `typical` is the value that kernels are tuned for. A name stands for one range throughout a graph.
  static Size symbol(std::string name, int64_t min, int64_t max, std::optional<int64_t> typical = std::nullopt);

  bool is_constant() const { return !terms_; }
  /// Throws UserError unless constant.
  int64_t value() const;
  int64_t min() const;
  int64_t max() const;
  int64_t typical() const;
  int64_t evaluate(const Bindings& bindings) const;

  /// The largest integer known to divide every value; 0 for the constant 0.
  int64_t known_factor() const;
  bool is_multiple_of(int64_t factor) const { return known_factor() % factor == 0; }
  bool depends_on(std::string_view symbol) const;
  /// Each named integer that occurs, once.
  std::vector<Size> symbols() const;
  Size substitute(std::string_view symbol, const Size& replacement) const;

  /// The value is `offset()` plus the sum of `terms()`.
  int64_t offset() const { return constant_; }
  std::span<const Term> terms() const { return terms_ ? std::span<const Term>(*terms_) : std::span<const Term>(); }
  std::string to_string() const;

  friend bool operator==(const Size& a, const Size& b);
  friend Size operator+(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size operator-(const Size& a) { return a * -1; }
  friend Size operator-(const Size& a, const Size& b) { return a + -b; }
  Size& operator+=(const Size& other) { return *this = *this + other; }
  Size& operator*=(const Size& other) { return *this = *this * other; }

 private:
  friend struct SizeAlgebra;

  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Size::Atom {
  enum class Kind : uint8_t { Symbol, FloorDiv, Mod, Min, Max };
  Kind kind;
  std::string text;  ///< A symbol's name, else the printed form. It orders and identifies atoms.
  int64_t min, max, typical;
  Size left, right;
};

/// Division rounds down, and the divisor is positive.
Size floor_div(const Size& a, const Size& b);
Size floor_mod(const Size& a, const Size& b);
Size ceil_div(const Size& a, const Size& b);
Size min(const Size& a, const Size& b);
Size max(const Size& a, const Size& b);
/// 1 where the relation holds, and 0 elsewhere.
Size is_less(const Size& a, const Size& b);
Size is_equal(const Size& a, const Size& b);
/// `a / b` where the division is exact as polynomials.
std::optional<Size> exact_div(const Size& a, const Size& b);

using Shape = std::vector<Size>;

Size element_count(std::span<const Size> shape);
bool is_constant(const Shape& shape);
std::vector<int64_t> evaluate(const Shape& shape, const Bindings& bindings);
std::string to_string(const Shape& shape);

}  // namespace tensorweld

template <>
struct fmt::formatter<tensorweld::Size> : fmt::formatter<std::string_view> {
  auto format(const tensorweld::Size& size, format_context& context) const {
    return formatter<std::string_view>::format(size.to_string(), context);
  }
};
