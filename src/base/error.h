#pragma once

#include <utility>

#include "base/format.h"
#include "tensorweld/error.h"

namespace tensorweld {

/// The model, the input or the machine is at fault. Say what was expected and what came.
class UserError : public Error {
 public:
  template <class... Args>
  explicit UserError(fmt::format_string<Args...> format, Args&&... args)
      : Error(formatted(format, std::forward<Args>(args)...)) {}
};

/// tensorweld is at fault.
class InternalError : public Error {
 public:
  template <class... Args>
  explicit InternalError(fmt::format_string<Args...> format, Args&&... args)
      : Error("internal error, please report it: " + formatted(format, std::forward<Args>(args)...)) {}
};

}  // namespace tensorweld
