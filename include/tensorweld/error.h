#pragma once

#include <stdexcept>

namespace tensorweld {

/// The base of every error that the library throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tensorweld
