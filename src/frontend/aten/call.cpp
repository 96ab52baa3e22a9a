#include "frontend/aten/call.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "ops/movement.h"

namespace tensorweld::aten {
namespace {

int category(DType dtype) {
  if (dtype == DType::Bool) return 0;
  return is_float(dtype) ? 2 : 1;
}

/// torch.promote_types
DType promote(DType a, DType b) {
  if (a == b) return a;
  if (category(a) != category(b)) return category(a) > category(b) ? a : b;
  if (byte_size(a) != byte_size(b)) return byte_size(a) > byte_size(b) ? a : b;
  // Neither holds the other: float16 and bfloat16, or int8 and uint8.
  return is_float(a) ? DType::Float32 : DType::Int16;
}

}  // namespace

Call::Call(Builder& builder, const Program& program, Operation operation, DataSizes& data_sizes,
           std::function<Value(TensorId)> read)
    : b(builder), data(data_sizes), program_(program), operation_(std::move(operation)), read_(std::move(read)) {
  for (auto& [name, argument] : operation_.arguments) argument = data.resolve(std::move(argument));
  for (const TensorId result : operation_.results) shapes_.push_back(data.resolve(type(result).shape));
}

const Argument& Call::argument(Key key) const {
  static const Argument none;
  const auto& arguments = operation_.arguments;
  if (key.position >= 0) return key.position < std::ssize(arguments) ? arguments[key.position].second : none;
  const auto found = std::ranges::find_if(arguments, [&](const auto& named) { return named.first == key.name; });
  return found != arguments.end() ? found->second : none;
}

std::span<const Argument> Call::list(Key key) const {
  if (!has(key)) return {};
  const auto* items = std::get_if<std::vector<Argument>>(&argument(key).value);
  return items != nullptr ? std::span(*items) : std::span(&argument(key), 1);
}

template <class T>
const T& Call::expect(const Argument& argument, Key key, std::string_view wanted) const {
  if (const T* value = std::get_if<T>(&argument.value)) return *value;
  const std::string_view name = key.position >= 0 ? operation_.arguments.at(key.position).first : key.name;
  throw UserError("expected '{}' to be {}", name, wanted);
}

bool Call::has(Key key) const { return !std::holds_alternative<std::monostate>(argument(key).value); }

bool Call::is_tensor(Key key) const { return std::holds_alternative<TensorId>(argument(key).value); }

Value Call::tensor(Key key) const {
  return has(key) ? read_(expect<TensorId>(argument(key), key, "a tensor")) : nullptr;
}

std::vector<Value> Call::tensors(Key key) const {
  std::vector<Value> values;
  for (const Argument& item : list(key)) {
    const auto* id = std::get_if<TensorId>(&item.value);
    values.push_back(id != nullptr ? read_(*id) : nullptr);
  }
  return values;
}

Value Call::operand(Key key, DType dtype) const {
  if (!has(key)) return nullptr;
  const auto& value = argument(key).value;
  if (const auto* size = std::get_if<Size>(&value)) {
    Value origin = data.tensor_of(*size);
    return origin != nullptr ? b.cast(origin, dtype) : ops::size_as(b, *size, dtype);
  }
  return is_tensor(key) ? b.cast(tensor(key), dtype) : b.scalar(number(key), dtype);
}

std::optional<double> Call::literal(Key key) const {
  const auto& value = argument(key).value;
  if (const auto* real = std::get_if<double>(&value)) return *real;
  if (const auto* truth = std::get_if<bool>(&value)) return *truth ? 1 : 0;
  const auto* size = std::get_if<Size>(&value);
  return size != nullptr && size->is_constant() ? std::optional(static_cast<double>(size->value())) : std::nullopt;
}

double Call::number(Key key) const {
  const std::optional<double> value = literal(key);
  return value ? *value : expect<double>(argument(key), key, "a number that is known at compile time");
}

bool Call::flag(Key key) const { return has(key) && number(key) != 0; }

Size Call::size(Key key) const { return expect<Size>(argument(key), key, "an integer"); }

std::string_view Call::text(Key key) const {
  return has(key) ? std::string_view(expect<std::string>(argument(key), key, "a string")) : std::string_view();
}

Shape Call::sizes(Key key) const {
  Shape values;
  for (const Argument& item : list(key)) values.push_back(expect<Size>(item, key, "a list of integers"));
  return values;
}

std::vector<int64_t> Call::integers(Key key) const {
  std::vector<int64_t> values;
  for (const Size& size : sizes(key)) values.push_back(size.value());
  return values;
}

std::vector<double> Call::numbers(Key key) const {
  std::vector<double> values;
  for (const Argument& item : list(key)) {
    const auto* size = std::get_if<Size>(&item.value);
    values.push_back(size != nullptr ? static_cast<double>(size->value()) : expect<double>(item, key, "numbers"));
  }
  return values;
}

std::vector<std::variant<Size, double>> Call::scalars(Key key) const {
  std::vector<std::variant<Size, double>> values;
  for (const Argument& item : list(key)) {
    if (const auto* size = std::get_if<Size>(&item.value)) {
      values.emplace_back(*size);
    } else {
      values.emplace_back(expect<double>(item, key, "sizes, and numbers that are known at compile time"));
    }
  }
  return values;
}

Value Call::fitted(Value x, const Shape& shape) const {
  for (int i = 1; i <= std::min<int>(x->rank(), std::ssize(shape)); ++i) {
    const Size& wanted = shape[shape.size() - i];
    if (x->dim(-i) == 1 || wanted == 1 || !(data.is_from_data(wanted) || data.is_from_data(x->dim(-i)))) continue;
    b.require(is_equal(wanted, x->dim(-i)),
              formatted("expected the shape {}, got {}", to_string(shape), to_string(x->shape)));
    x = b.slice(x, -i, 0, wanted);
  }
  return x;
}

int Call::axis(Key key) const { return ops::axis_index(integer(key), std::max(self()->rank(), 1)); }

std::vector<int> Call::axes(Key key) const {
  const int rank = self()->rank();
  std::vector<int> axes;
  if (rank == 0) return axes;
  for (const int64_t axis : integers(key)) axes.push_back(ops::axis_index(axis, rank));
  return axes;
}

DType Call::promoted(std::initializer_list<Key> keys) const {
  // Tensors with axes decide; those without, and then numbers, matter only if they are of a higher category.
  enum Tier : uint8_t { kWithAxes, kWithoutAxes, kNumber };
  std::array<std::optional<DType>, 3> tiers;
  const auto include = [&](Tier tier, DType dtype) { tiers[tier] = promote(tiers[tier].value_or(dtype), dtype); };
  // A real number has the default dtype, which shows in the result.
  const DType real = is_float(dtype()) ? dtype() : DType::Float32;
  for (const Key key : keys) {
    const auto& value = argument(key).value;
    if (const auto* id = std::get_if<TensorId>(&value)) {
      const TensorType& tensor = type(*id);
      if (tensor.is_number) {
        include(kNumber, real);
      } else {
        include(tensor.shape.empty() ? kWithoutAxes : kWithAxes, tensor.dtype);
      }
    }
    if (std::holds_alternative<bool>(value)) include(kNumber, DType::Bool);
    if (std::holds_alternative<Size>(value)) include(kNumber, DType::Int64);
    if (std::holds_alternative<double>(value)) include(kNumber, real);
  }
  std::optional<DType> result;
  for (const std::optional<DType>& tier : tiers) {
    if (tier && (!result || category(*tier) > category(*result))) result = tier;
  }
  return result.value_or(dtype());
}

Reduction Call::accumulation(Reduction reduction) const {
  if (dtype() != DType::Bool) return reduction;
  return reduction == Reduction::Sum || reduction == Reduction::Max ? Reduction::Max : Reduction::Min;
}

}  // namespace tensorweld::aten
