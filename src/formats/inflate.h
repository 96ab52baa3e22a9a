// DEFLATE (RFC 1951), for compressed .npz files. zlib would be the only dependency that is more than headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tensorweld {

/// Throws UserError unless `packed` is a whole stream of `size` bytes.
std::vector<std::byte> inflate(std::span<const std::byte> packed, uint64_t size);

}  // namespace tensorweld
