// Reads and writes structs as JSON, by one description of each: see TW_FIELDS. Bytes go to sections beside the JSON.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.h"
#include "ir/signature.h"
#include "weld/container.h"

namespace tensorweld::weld {

/// What reading does about a field that the document lacks.
enum class Missing : uint8_t {
  KeepsDefault,  ///< For what lasts: the field is younger than the file.
  IsError,
};

/// A place in a document that is being read or written. Errors in reading are UserErrors that name the place.
class Archive {
 public:
  using Visit = std::function<void(Archive&)>;

  /// The first section is the JSON.
  static Sections write(const Visit& visit, int indent = -1);
  static void read(Sections sections, Missing missing, const Visit& visit);

  bool is_reading() const { return is_reading_; }
  [[noreturn]] void fail(std::string_view problem) const;

  void scalar(bool& value);
  void scalar(int64_t& value);
  void scalar(double& value);
  void scalar(std::string& value);
  void scalar(Size& value);
  void scalar(SharedBytes& value);

  /// Each of these takes what is to be written, and gives what there is.
  bool optional(bool has_value);
  size_t list(size_t count);
  /// An object with one field, which is named after an alternative.
  std::string choice(std::string_view name);

  void begin_object();
  /// Refuses fields that were not asked for: they may change the meaning of the others.
  void end_object();

  template <class T>
  void field(const char* name, T& value) {
    if (!enter(name)) return;
    describe(*this, value);
    leave();
  }
  template <class T>
  void item(size_t index, T& value) {
    enter(index);
    describe(*this, value);
    leave();
  }

 private:
  struct State;
  Archive(State& state, bool is_reading) : state_(state), is_reading_(is_reading) {}
  bool enter(const char* name);
  void enter(size_t index);
  void leave();

  State& state_;
  bool is_reading_;
};

template <class T>
Sections encode(const T& value, int indent = -1) {
  // A description takes a mutable reference, and changes nothing when writing.
  return Archive::write([&](Archive& archive) { describe(archive, const_cast<T&>(value)); }, indent);
}

template <class T>
T decode(Sections sections, Missing missing) {
  T value{};
  Archive::read(std::move(sections), missing, [&](Archive& archive) { describe(archive, value); });
  return value;
}

/// For a value that holds no bytes.
template <class T>
std::string to_json(const T& value) {
  const SharedBytes text = encode(value, 2).front();
  return {reinterpret_cast<const char*>(text.data()), text.size()};
}

/// The name under which a type is stored as an alternative of a variant.
template <class T>
inline constexpr const char* kStoredName = nullptr;
template <>
inline constexpr const char* kStoredName<Size> = "Size";
template <>
inline constexpr const char* kStoredName<double> = "Number";

constexpr const char* unqualified(const char* name) { return name + (std::string_view(name).rfind(':') + 1); }

inline void describe(Archive& archive, bool& value) { archive.scalar(value); }
inline void describe(Archive& archive, double& value) { archive.scalar(value); }
inline void describe(Archive& archive, std::string& value) { archive.scalar(value); }
inline void describe(Archive& archive, Size& value) { archive.scalar(value); }
inline void describe(Archive& archive, SharedBytes& value) { archive.scalar(value); }
void describe(Archive& archive, std::vector<std::byte>& value);
void describe(Archive& archive, DType& value);

template <std::integral T>
void describe(Archive& archive, T& value) {
  auto wide = static_cast<int64_t>(value);
  archive.scalar(wide);
  if (!archive.is_reading()) return;
  if (!std::in_range<T>(wide)) archive.fail("the number is out of range");
  value = static_cast<T>(wide);
}

template <class T>
void describe(Archive& archive, std::optional<T>& value) {
  if (archive.optional(value.has_value())) return describe(archive, value ? *value : value.emplace(T{}));
  if (archive.is_reading()) value.reset();
}

template <class T>
void describe(Archive& archive, std::vector<T>& values) {
  const size_t count = archive.list(values.size());
  if (archive.is_reading()) values.resize(count);
  for (size_t i = 0; i < count; ++i) archive.item(i, values[i]);
}

template <class T, size_t N>
void describe(Archive& archive, std::array<T, N>& values) {
  if (archive.list(N) != N) archive.fail(formatted("expected {} items", N));
  for (size_t i = 0; i < N; ++i) archive.item(i, values[i]);
}

template <class... Ts>
void describe(Archive& archive, std::variant<Ts...>& value) {
  static_assert(((kStoredName<Ts> != nullptr) && ...), "every alternative needs a TW_FIELDS line");
  const std::string name = archive.choice(std::array{kStoredName<Ts>...}[value.index()]);
  const auto take = [&]<class T>(T* held) {
    if (name != kStoredName<T>) return false;
    archive.field(kStoredName<T>, held != nullptr ? *held : value.template emplace<T>());
    return true;
  };
  if (!(take(std::get_if<Ts>(&value)) || ...)) archive.fail(formatted("'{}' is unknown to this release", name));
}

template <class Enum>
void describe_enum(Archive& archive, Enum& value, std::span<const std::pair<Enum, std::string_view>> names) {
  using Named = std::pair<Enum, std::string_view>;
  std::string name;
  if (!archive.is_reading()) {
    const auto found = std::ranges::find(names, value, &Named::first);
    if (found == names.end()) throw InternalError("an enumerator is missing from its TW_ENUM line");
    name = found->second;
    return archive.scalar(name);
  }
  archive.scalar(name);
  const auto found = std::ranges::find(names, name, &Named::second);
  if (found == names.end()) archive.fail(formatted("'{}' is unknown to this release", name));
  value = found->first;
}

}  // namespace tensorweld::weld

// Applies a macro to each of up to 64 arguments.
#define TW_FOR_EACH(macro, ...) __VA_OPT__(TW_RESCAN_64(TW_FOR_FIRST(macro, __VA_ARGS__)))
#define TW_FOR_FIRST(macro, first, ...) macro(first) __VA_OPT__(TW_FOR_REST TW_PARENTHESES(macro, __VA_ARGS__))
#define TW_FOR_REST() TW_FOR_FIRST
#define TW_PARENTHESES ()
#define TW_RESCAN_64(...) TW_RESCAN_16(TW_RESCAN_16(TW_RESCAN_16(TW_RESCAN_16(__VA_ARGS__))))
#define TW_RESCAN_16(...) TW_RESCAN_4(TW_RESCAN_4(TW_RESCAN_4(TW_RESCAN_4(__VA_ARGS__))))
#define TW_RESCAN_4(...) TW_RESCAN(TW_RESCAN(TW_RESCAN(TW_RESCAN(__VA_ARGS__))))
#define TW_RESCAN(...) __VA_ARGS__

#define TW_FIELD(name) archive.field(#name, described.name);
#define TW_NAMED(name) {Enum::name, #name},

/// Describes a struct, in the namespace tensorweld::weld, after the types of its fields. They are stored under their
/// names, in any order. The structured binding does not compile until a new field is listed.
#define TW_FIELDS(Type, ...)                                                 \
  template <>                                                                \
  inline constexpr const char* kStoredName<Type> = unqualified(#Type);       \
  inline void describe(Archive& archive, [[maybe_unused]] Type& described) { \
    static_assert(std::is_empty_v<Type> __VA_OPT__(|| true));                \
    __VA_OPT__([[maybe_unused]] auto& [__VA_ARGS__] = described;)            \
    archive.begin_object();                                                  \
    TW_FOR_EACH(TW_FIELD, __VA_ARGS__)                                       \
    archive.end_object();                                                    \
  }

/// Describes an enum, whose values are stored as their names.
#define TW_ENUM(Type, ...)                                                                              \
  inline void describe(Archive& archive, Type& value) {                                                 \
    using Enum = Type;                                                                                  \
    static constexpr std::pair<Enum, std::string_view> kNames[] = {TW_FOR_EACH(TW_NAMED, __VA_ARGS__)}; \
    describe_enum<Enum>(archive, value, kNames);                                                        \
  }

namespace tensorweld::weld {

TW_FIELDS(Port, name, dtype, shape, updated)
TW_FIELDS(Signature, inputs, weights, outputs)

inline bool is_same(const Signature& a, const Signature& b) {
  return a.inputs == b.inputs && a.weights == b.weights && a.outputs == b.outputs;
}

}  // namespace tensorweld::weld
