#include "arrays.h"

#include <nanobind/stl/string.h>

#include "base/error.h"
#include "engine/layout.h"
#include "ir/dtype.h"
#include "runtime/cuda_device.h"

namespace tensorweld::python {
namespace {

using Code = nb::dlpack::dtype_code;

std::string dtype_name(nb::dlpack::dtype dtype) {
  switch (static_cast<Code>(dtype.code)) {
    case Code::Bool: return "bool";
    case Code::Int: return formatted("int{}", dtype.bits);
    case Code::UInt: return formatted("uint{}", dtype.bits);
    case Code::Float: return formatted("float{}", dtype.bits);
    case Code::Bfloat: return formatted("bfloat{}", dtype.bits);
    case Code::Complex: return formatted("complex{}", dtype.bits);
    default: return formatted("DLPack's type {}", dtype.code);
  }
}

nb::dlpack::dtype to_dlpack(DType dtype, bool for_numpy) {
  const auto with = [&](Code code) {
    return nb::dlpack::dtype{static_cast<uint8_t>(code), static_cast<uint8_t>(8 * byte_size(dtype)), 1};
  };
  if (dtype == DType::BFloat16 && !for_numpy) return with(Code::Bfloat);
  for (const Code code : {Code::Bool, Code::Int, Code::Float}) {
    if (name_of(dtype) == dtype_name(with(code))) return with(code);
  }
  return with(Code::UInt);
}

Device device_of(const nb::ndarray<nb::ro>& array, const TensorInfo& info) {
  switch (array.device_type()) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value: return {};
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value: return {Device::Kind::Cuda, array.device_id()};
    default: throw UserError("input '{}': expected a tensor in host or CUDA memory", info.name);
  }
}

}  // namespace

ArrayInputs::ArrayInputs(const std::vector<TensorInfo>& infos, const nb::list& values) {
  for (const TensorInfo& info : infos) {
    const nb::object value = values[views_.size()];
    const bool is_bits = nb::isinstance<nb::tuple>(value);
    const nb::object source = is_bits ? nb::object(value[0]) : value;
    nb::ndarray<nb::ro>& array = arrays_.emplace_back();
    if (!nb::try_cast(source, array, /*convert=*/false)) {
      throw UserError("input '{}': expected a tensor, got {}", info.name, nb::inst_name(source).c_str());
    }
    if (nb::ndarray<> writable; info.updated && !nb::try_cast(source, writable, /*convert=*/false)) {
      throw UserError("input '{}': the model writes to it, but it is read-only", info.name);
    }
    const std::string dtype = is_bits ? nb::cast<std::string>(value[1]) : dtype_name(array.dtype());
    if (dtype != name_of(info.dtype)) {
      throw UserError("input '{}': expected the dtype {}, got {}", info.name, info.dtype, dtype);
    }
    const Device device = device_of(array, info);
    if (device.is_cuda()) device_ = device;
    views_.push_back({const_cast<void*>(array.data()),
                      info.dtype,
                      {array.shape_ptr(), array.ndim()},
                      device,
                      {array.stride_ptr(), array.ndim()}});
  }
}

struct ArrayOutputs::Result {
  std::vector<int64_t> shape, strides;
  HostMemory on_host;
  cuda::DeviceMemory on_gpu;

  void* data() const { return on_host ? on_host.get() : on_gpu.data(); }
};

Engine::Allocate ArrayOutputs::allocator() {
  return [this](size_t index, std::span<const int64_t> shape) {
    const TensorInfo& info = infos_[index];
    Result& result = *(results_[index] = std::make_shared<Result>());
    result.shape.assign(shape.begin(), shape.end());
    result.strides.resize(shape.size());
    dense_strides(shape, info.order, result.strides);
    const size_t bytes = byte_count(info.dtype, shape);
    if (device_.is_cuda()) {
      result.on_gpu = cuda::DeviceMemory(device_.index, bytes);
    } else {
      result.on_host = allocate_host_memory(bytes);
    }
    return TensorView{result.data(), info.dtype, result.shape, device_, result.strides};
  };
}

nb::list ArrayOutputs::release(bool as_numpy) {
  using Share = std::shared_ptr<Result>;
  nb::list arrays;
  for (size_t i = 0; i < results_.size(); ++i) {
    const Result& result = *results_[i];
    const nb::capsule owner(new Share(std::move(results_[i])),
                            [](void* share) noexcept { delete static_cast<Share*>(share); });
    const std::vector<size_t> shape(result.shape.begin(), result.shape.end());
    const auto wrap = [&]<class Framework>(Framework) -> nb::object {
      return nb::ndarray<Framework>(result.data(), shape.size(), shape.data(), owner, result.strides.data(),
                                    to_dlpack(infos_[i].dtype, as_numpy),
                                    device_.is_cuda() ? nb::device::cuda::value : nb::device::cpu::value, device_.index)
          .cast();
    };
    arrays.append(as_numpy ? wrap(nb::numpy()) : wrap(nb::array_api()));
  }
  return arrays;
}

}  // namespace tensorweld::python
