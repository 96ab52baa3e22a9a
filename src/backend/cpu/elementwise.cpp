#include "backend/cpu/elementwise.h"

#include "base/error.h"
#include "ir/element.h"
#include "ir/scalar_math.h"

namespace tensorweld::cpu {
namespace {

template <class T>
constexpr bool computes(Domain domain) {
  if (kIsNarrowFloat<T> || kIsSame<T, Float8>) return false;
  return domain == Domain::Any || (domain == Domain::Number && !kIsSame<T, bool>) ||
         domain == (kIsFloat<T> ? Domain::Float : Domain::Bits);
}

template <class Result, class A>
void apply(Result (*function)(A), const Row& row, int64_t i) {
  row.at<Result>(0, i) = function(row.at<A>(1, i));
}

template <class Result, class A, class B>
void apply(Result (*function)(A, B), const Row& row, int64_t i) {
  row.at<Result>(0, i) = function(row.at<A>(1, i), row.at<B>(2, i));
}

template <class Result, class A, class B, class C>
void apply(Result (*function)(A, B, C), const Row& row, int64_t i) {
  row.at<Result>(0, i) = function(row.at<A>(1, i), row.at<B>(2, i), row.at<C>(3, i));
}

template <auto kFunction>
void map_row(Row row) {
  for (int64_t i = 0; i < row.length; ++i) apply(kFunction, row, i);
}

template <class T>
RowKernel function_kernel_for(Function function) {
#define TW_CHOOSE(enumerator, name, operands, domain, gives_bool)        \
  if constexpr (computes<T>(Domain::domain)) {                           \
    if (function == Function::enumerator) return map_row<math::name<T>>; \
  }
  TW_FUNCTIONS(TW_CHOOSE)
#undef TW_CHOOSE
  throw InternalError("{} was given a dtype outside its domain", info(function).name);
}

}  // namespace

RowKernel conversion_kernel(DType to, DType from) {
  return with_element(to, [from]<class To>(To) {
    return with_element(from, []<class From>(From) -> RowKernel { return map_row<convert<To, From>>; });
  });
}

RowKernel function_kernel(Function function, DType dtype) {
  return with_element(dtype, [function]<class T>(T) { return function_kernel_for<T>(function); });
}

Tensor map(Function function, std::span<const Tensor> operands) {
  const DType dtype = operands.back().dtype();
  const DType result_dtype = info(function).gives_bool ? DType::Bool : dtype;
  std::vector<Tensor> wide = {Tensor(compute_type(result_dtype), operands[0].shape())};
  for (const Tensor& operand : operands) wide.push_back(operand.cast(compute_type(operand.dtype())));
  for_each_row(wide, function_kernel(function, compute_type(dtype)));
  return wide[0].cast(result_dtype);
}

}  // namespace tensorweld::cpu
