#include "backend/cpu/elementwise.h"

#include "base/error.h"
#include "ir/scalar_math.h"

namespace tensorweld::cpu {
namespace {

/// Calls `choose` with a value of the C++ type of `dtype`.
template <class Choose>
RowKernel with_type(DType dtype, const Choose& choose) {
  switch (dtype) {
    case DType::Bool: return choose(bool{});
    case DType::Int8: return choose(int8_t{});
    case DType::UInt8: return choose(uint8_t{});
    case DType::Int16: return choose(int16_t{});
    case DType::Int32: return choose(int32_t{});
    case DType::UInt32: return choose(uint32_t{});
    case DType::Int64: return choose(int64_t{});
    case DType::UInt64: return choose(uint64_t{});
    case DType::Float16: return choose(Half{});
    case DType::BFloat16: return choose(BFloat16{});
    case DType::Float32: return choose(float{});
    case DType::Float64: return choose(double{});
  }
  throw InternalError("unknown dtype {}", static_cast<int>(dtype));
}

template <class T>
constexpr bool computes(Domain domain) {
  if (kIsNarrowFloat<T>) return false;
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
  return with_type(to, [from]<class To>(To) {
    return with_type(from, []<class From>(From) -> RowKernel { return map_row<convert<To, From>>; });
  });
}

RowKernel function_kernel(Function function, DType dtype) {
  return with_type(dtype, [function]<class T>(T) { return function_kernel_for<T>(function); });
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
