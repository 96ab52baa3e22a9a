// The back ends that there are, and whether each can be used.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensorweld/delegate.h"

namespace tensorweld {

/// Every name, in the order of preference of "auto"; then those that only "fastest" and their own name choose.
std::vector<std::string> backend_names();
/// The back ends that "auto" tries on a device, or with `all` those that "fastest" does, best first.
std::vector<std::string> backends_for(Device device, bool all);
/// Whether it is our CUDA engine or our CPU evaluator, rather than a delegate.
inline bool is_own_backend(std::string_view name) { return name == "cuda" || name == "cpu"; }
/// Whether the back end is made for that kind of device.
bool suits(std::string_view backend, Device device);

/// Both throw UserError, with the cure, for a back end that is not there.
std::shared_ptr<Delegate> find_delegate(std::string_view name);
/// Opens what a back end needs to build for `device`, and gives its version and place.
std::string open_backend(std::string_view name, Device device);

}  // namespace tensorweld
