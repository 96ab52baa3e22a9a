// The numbers of the fields of onnx.proto's messages.
#pragma once

#include <cstdint>

namespace tensorweld::onnx::field {

// clang-format off
namespace model { enum : uint32_t {
  kIrVersion = 1, kProducerName = 2, kProducerVersion = 3, kDomain = 4, kModelVersion = 5, kDocString = 6, kGraph = 7,
  kOpset = 8, kMetadata = 14, kFunction = 25 }; }
namespace opset { enum : uint32_t { kDomain = 1, kVersion = 2 }; }
namespace entry { enum : uint32_t { kKey = 1, kValue = 2 }; }
namespace graph { enum : uint32_t {
  kNode = 1, kName = 2, kInitializer = 5, kInput = 11, kOutput = 12, kValueInfo = 13, kSparseInitializer = 15 }; }
namespace function { enum : uint32_t {
  kName = 1, kInput = 4, kOutput = 5, kAttributeName = 6, kNode = 7, kOpset = 9, kDomain = 10, kAttribute = 11,
  kOverload = 13 }; }
namespace node { enum : uint32_t {
  kInput = 1, kOutput = 2, kName = 3, kOpType = 4, kAttribute = 5, kDomain = 7, kOverload = 8 }; }
namespace attribute { enum : uint32_t {
  kName = 1, kFloat = 2, kInt = 3, kString = 4, kTensor = 5, kGraph = 6, kFloats = 7, kInts = 8, kStrings = 9,
  kType = 20, kReference = 21, kSparseTensor = 22 }; }
/// AttributeProto.AttributeType
namespace kind { enum : int32_t {
  kFloat = 1, kInt = 2, kString = 3, kTensor = 4, kGraph = 5, kFloats = 6, kInts = 7, kStrings = 8 }; }
namespace tensor { enum : uint32_t {
  kDims = 1, kType = 2, kFloatData = 4, kInt32Data = 5, kInt64Data = 7, kName = 8, kRawData = 9, kDoubleData = 10,
  kUInt64Data = 11, kExternalData = 13, kDataLocation = 14 }; }
namespace sparse_tensor { enum : uint32_t { kValues = 1, kIndices = 2, kDims = 3 }; }
namespace value_info { enum : uint32_t { kName = 1, kType = 2 }; }
namespace type { enum : uint32_t { kTensor = 1 }; }
namespace tensor_type { enum : uint32_t { kElementType = 1, kShape = 2 }; }
namespace shape { enum : uint32_t { kDimension = 1 }; }
namespace dimension { enum : uint32_t { kValue = 1, kName = 2 }; }
// clang-format on

}  // namespace tensorweld::onnx::field
