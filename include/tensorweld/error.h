#pragma once

#include <stdexcept>

#include "tensorweld/export.h"

namespace tensorweld {

/// The base of every error that the library throws.
class TENSORWELD_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tensorweld
