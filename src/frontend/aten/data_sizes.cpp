#include "frontend/aten/data_sizes.h"

#include <algorithm>

#include "base/error.h"

namespace tensorweld::aten {

DataSizes::DataSizes(const Program& program) {
  for (const Source& source : program.sources) {
    for (const Size& size : program.tensors.at(static_cast<size_t>(source.tensor)).shape) {
      for (const Size& name : size.symbols()) given_.insert(name.to_string());
    }
  }
}

Size DataSizes::resolve(Size size) const {
  if (meanings_.empty()) return size;
  for (const Size& name : size.symbols()) {
    const auto meaning = meanings_.find(name.to_string());
    if (meaning != meanings_.end()) size = size.substitute(meaning->first, meaning->second);
  }
  return size;
}

Shape DataSizes::resolve(Shape shape) const {
  for (Size& size : shape) size = resolve(size);
  return shape;
}

Argument DataSizes::resolve(Argument argument) const {
  if (auto* size = std::get_if<Size>(&argument.value)) {
    *size = resolve(*size);
    if (is_open(*size)) throw UserError("it takes a number that depends on the data, and that PyTorch works out");
  } else if (auto* items = std::get_if<std::vector<Argument>>(&argument.value)) {
    for (Argument& item : *items) item = resolve(std::move(item));
  }
  return argument;
}

bool DataSizes::is_from_data(const Size& size) const {
  return std::ranges::any_of(size.symbols(), [&](const Size& name) { return !given_.contains(name.to_string()); });
}

bool DataSizes::is_open(const Size& size) const {
  return std::ranges::any_of(size.symbols(), [&](const Size& name) {
    return !given_.contains(name.to_string()) && !ours_.contains(name.to_string());
  });
}

void DataSizes::match(Builder& b, const Size& expected, const Size& actual) {
  if (expected == actual) return;
  if (!is_open(expected)) {
    return b.require(is_equal(expected, actual), formatted("expected the size {}, got {}", expected, actual));
  }
  if (expected.symbols() != Shape{expected} || actual.depends_on(expected.to_string())) {
    throw UserError("its size {} depends on the data in a way that is not supported", expected);
  }
  note_known({actual});
  meanings_[expected.to_string()] = actual;
  // PyTorch has relied on the range.
  if (expected.min() > -Size::kUnbounded) {
    b.require(1 - is_less(actual, expected.min()), formatted("expected a size of at least {}", expected.min()));
  }
  if (expected.max() < Size::kUnbounded) {
    b.require(1 - is_less(expected.max(), actual), formatted("expected a size of at most {}", expected.max()));
  }
}

void DataSizes::note_known(const Shape& shape) {
  for (const Size& size : shape) {
    for (const Size& name : size.symbols()) ours_.insert(name.to_string());
  }
}

void DataSizes::read(Builder& b, const Size& expected, Value tensor) {
  const bool is_new = is_open(expected);
  const Size size = is_new ? b.read_size(tensor, expected.min(), expected.max(), expected.typical())
                           : b.read_size(tensor, -Size::kUnbounded, Size::kUnbounded, expected.typical());
  match(b, expected, size);
  if (is_new && is_from_data(size)) tensors_[size.to_string()] = b.reshape(tensor, {});
}

Value DataSizes::tensor_of(const Size& size) const {
  const auto found = tensors_.find(size.to_string());
  return found != tensors_.end() ? found->second : nullptr;
}

}  // namespace tensorweld::aten
