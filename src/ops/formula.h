#pragma once

#include "ops/builder.h"

namespace tensorweld::ops {

/// A value together with its builder, so that element-wise formulas read as they do on paper.
class Formula {
 public:
  /// A value, or a number that takes the dtype of the value that it meets.
  class Operand {
   public:
    // NOLINTBEGIN(google-explicit-constructor): formulas mix these freely.
    Operand(Value value) : value_(value) {}
    Operand(const Formula& formula) : value_(formula) {}
    Operand(double number) : number_(number) {}
    Operand(int number) : number_(int64_t{number}) {}
    // NOLINTEND(google-explicit-constructor)
    Value as(Builder& b, DType dtype) const { return value_ != nullptr ? value_ : b.scalar(number_, dtype); }

   private:
    Value value_ = nullptr;
    Scalar number_;
  };

  Formula(Builder& builder, Value value) : b_(&builder), value_(value) {}
  operator Value() const { return value_; }  // NOLINT(google-explicit-constructor): a formula is its value.
  Value operator->() const { return value_; }

  Formula apply(Function function) const { return {*b_, b_->map(function, {value_})}; }
  Formula apply(Function function, Operand other) const { return {*b_, b_->map(function, {value_, like(other)})}; }
  Formula to(DType dtype) const { return {*b_, b_->cast(value_, dtype)}; }
  /// In the compute type.
  Formula widened() const { return to(compute_type(value_->dtype)); }
  Formula at_least(Operand bound) const { return apply(Function::Max, bound); }
  Formula at_most(Operand bound) const { return apply(Function::Min, bound); }
  Formula is_nan() const { return apply(Function::NotEqual, value_); }
  /// This where `condition` holds, and `otherwise` elsewhere.
  Formula where(Value condition, Operand otherwise) const {
    return {*b_, b_->where(condition, value_, like(otherwise))};
  }

  Formula operator-() const { return apply(Function::Neg); }
  Formula operator~() const { return apply(Function::Not); }
  // These two match their operand exactly, to win over the arithmetic of pointers.
  Formula operator+(const auto& other) const { return apply(Function::Add, other); }
  Formula operator-(const auto& other) const { return apply(Function::Sub, other); }
  Formula operator*(Operand other) const { return apply(Function::Mul, other); }
  Formula operator/(Operand other) const { return apply(Function::Div, other); }
  Formula operator&(Operand other) const { return apply(Function::And, other); }
  Formula operator|(Operand other) const { return apply(Function::Or, other); }
  Formula equals(Operand other) const { return apply(Function::Equal, other); }
  Formula below(Operand other) const { return apply(Function::Less, other); }
  Formula above(Operand other) const { return Formula(*b_, like(other)).below(value_); }

 private:
  Value like(Operand other) const { return other.as(*b_, value_->dtype); }

  Builder* b_;
  Value value_;
};

}  // namespace tensorweld::ops
