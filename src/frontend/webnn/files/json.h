// What the files that hold JSON share.
#pragma once

#include <nlohmann/json.hpp>

#include "frontend/webnn/types.h"

namespace tensorweld::webnn {

using Json = nlohmann::ordered_json;

MLShape shape_from(const Json& json);

}  // namespace tensorweld::webnn
