#pragma once

#include <cstdint>
#include <functional>

namespace tensorweld {

/// Calls `function` for each index in [0, count), on the calling thread and on a pool that the process shares.
///
/// Several threads may call it at once, and so may `function`. After an exception no further index is begun, and the
/// first exception is rethrown once those under way have ended.
void parallel_for(int64_t count, const std::function<void(int64_t)>& function);

}  // namespace tensorweld
