// Shapes as people write them for trtexec and torchtrtc.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorweld/compile.h"

namespace tensorweld::cli {

using NamedShapes = std::map<std::string, std::vector<int64_t>>;

/// "ids:1x128,'mask:0':1x128"
NamedShapes parse_shapes(std::string_view text);
/// trtexec's three options. Where only `typical` names an input, that is its one shape.
std::vector<InputRanges> to_ranges(const NamedShapes& least, const NamedShapes& typical, const NamedShapes& most);

struct InputSpec {
  InputRanges ranges;
  std::optional<DType> dtype;
};
/// "(1,3,224,224)" or "[(1,3,224,224);(8,3,224,224);(32,3,224,224)]", with an optional "@f16" and "%NCHW".
InputSpec parse_input_spec(std::string_view text);

/// "batch=8", "batch=1:32" or "batch=1:8:32".
std::pair<std::string, SizeRange> parse_size(std::string_view text);

}  // namespace tensorweld::cli
