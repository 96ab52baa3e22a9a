#include "backend/onnxruntime/delegate.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "backend/onnxruntime/library.h"
#include "base/cache.h"
#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "engine/layout.h"
#include "formats/onnx.h"
#include "runtime/driver.h"

namespace tensorweld::onnxruntime {
namespace {

using Settings = std::map<std::string, std::string>;

enum class Provider : uint8_t { Cpu, Cuda, TensorRt };

std::string_view name_of(Provider provider) {
  return provider == Provider::Cpu ? "CPU" : provider == Provider::Cuda ? "CUDA" : "TensorRT";
}

template <class Options, class Update>
void apply(const Runtime& runtime, Options* options, Update update, const Settings& settings) {
  std::vector<const char*> keys;
  std::vector<const char*> values;
  for (const auto& [key, value] : settings) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
  runtime.check(update(options, keys.data(), values.data(), keys.size()));
}

void add_cuda(const Runtime& runtime, OrtSessionOptions* session, int device, bool allows_tf32) {
  const OrtApi& api = *runtime.api;
  const auto options = runtime.create(api.ReleaseCUDAProviderOptions, api.CreateCUDAProviderOptions);
  apply(runtime, options.get(), api.UpdateCUDAProviderOptions,
        {{"device_id", std::to_string(device)}, {"use_tf32", allows_tf32 ? "1" : "0"}});
  runtime.check(api.SessionOptionsAppendExecutionProvider_CUDA_V2(session, options.get()));
}

void add_tensorrt(const Runtime& runtime, OrtSessionOptions* session, const DelegateModel& model) {
  Settings settings{{"device_id", std::to_string(model.device.index)}};
  for (const DelegateModel::Input& input : model.inputs) {
    if (input.least == input.most) continue;
    const auto add = [&](const char* key, const std::vector<int64_t>& shape) {
      std::string& list = settings[key];
      list += formatted("{}{}:{}", list.empty() ? "" : ",", input.name, fmt::join(shape, "x"));
    };
    add("trt_profile_min_shapes", input.least);
    add("trt_profile_opt_shapes", input.typical);
    add("trt_profile_max_shapes", input.most);
  }
  if (const Cache cache; cache.problem().empty()) {
    // Its own names for engines leave the weights out.
    settings.insert({{"trt_engine_cache_enable", "1"},
                     {"trt_engine_cache_path", to_utf8(cache.folder() / "onnxruntime")},
                     {"trt_engine_cache_prefix", model.key}});
  }
  const OrtApi& api = *runtime.api;
  const auto options = runtime.create(api.ReleaseTensorRTProviderOptions, api.CreateTensorRTProviderOptions);
  apply(runtime, options.get(), api.UpdateTensorRTProviderOptions, settings);
  runtime.check(api.SessionOptionsAppendExecutionProvider_TensorRT_V2(session, options.get()));
}

Owned<OrtSession> make_session(const Runtime& runtime, const DelegateModel& model, Provider provider) {
  const OrtApi& api = *runtime.api;
  const auto options = runtime.create(api.ReleaseSessionOptions, api.CreateSessionOptions);
  if (provider == Provider::TensorRt) add_tensorrt(runtime, options.get(), model);
  if (provider != Provider::Cpu) add_cuda(runtime, options.get(), model.device.index, model.allows_tf32);
  if (!model.file.empty()) {
    return runtime.create(api.ReleaseSession, api.CreateSession, runtime.environment, model.file.c_str(),
                          options.get());
  }
  return runtime.create(api.ReleaseSession, api.CreateSessionFromArray, runtime.environment, model.onnx.data(),
                        model.onnx.size(), options.get());
}

class Session final : public DelegateSession {
 public:
  Session(const Runtime& runtime, const DelegateModel& model, Provider provider)
      : runtime_(runtime),
        api_(*runtime.api),
        provider_(provider),
        session_(make_session(runtime, model, provider)),
        memory_(runtime.create(api_.ReleaseMemoryInfo, api_.CreateMemoryInfo, model.device.is_cuda() ? "Cuda" : "Cpu",
                               OrtDeviceAllocator, model.device.index, OrtMemTypeDefault)),
        inputs_(model.inputs),
        outputs_(model.outputs) {
    for (const auto& input : inputs_) input_names_.push_back(input.name.c_str());
    for (const auto& output : outputs_) output_names_.push_back(output.name.c_str());
  }

  void run(const DelegateCall& call) override {
    if (outputs_.empty()) return;
    std::vector<Owned<OrtValue>> owned;
    owned.reserve(inputs_.size() + outputs_.size());
    std::vector<OrtValue*> values;
    values.reserve(owned.capacity());
    for (const TensorView& input : call.inputs) values.push_back(owned.emplace_back(view_of(input)).get());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      values.push_back(outputs_[i].shape_depends_on_data ? nullptr
                                                         : owned.emplace_back(view_of(call.outputs[i])).get());
    }
    // It works on a stream of its own, and waits for that before it returns.
    if (provider_ != Provider::Cpu) cuda::driver().synchronize_stream(static_cast<cuda::Stream>(call.stream));
    OrtValue** results = values.data() + inputs_.size();
    runtime_.check(api_.Run(session_.get(), nullptr, input_names_.data(), values.data(), inputs_.size(),
                            output_names_.data(), outputs_.size(), results));
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (outputs_[i].shape_depends_on_data) owned.emplace_back(results[i], api_.ReleaseValue);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (outputs_[i].shape_depends_on_data) hand_over(results[i], i, call);
    }
  }

  std::string description() const override {
    return formatted("ONNX Runtime {}, {} provider", runtime_.version, name_of(provider_));
  }

 private:
  Owned<OrtValue> view_of(const TensorView& tensor) const {
    return runtime_.create(api_.ReleaseValue, api_.CreateTensorWithDataAsOrtValue, memory_.get(), tensor.data,
                           byte_count(tensor.dtype, tensor.shape), tensor.shape.data(), tensor.shape.size(),
                           static_cast<ONNXTensorElementDataType>(onnx::element_type(tensor.dtype)));
  }

  /// Copies an output that ONNX Runtime allocated, which it does in host memory, to the caller's.
  void hand_over(OrtValue* result, size_t index, const DelegateCall& call) const {
    const auto info = runtime_.create(api_.ReleaseTensorTypeAndShapeInfo, api_.GetTensorTypeAndShape, result);
    size_t rank = 0;
    runtime_.check(api_.GetDimensionsCount(info.get(), &rank));
    std::vector<int64_t> shape(rank);
    runtime_.check(api_.GetDimensions(info.get(), shape.data(), rank));
    void* destination = call.allocate(index, shape);
    const size_t bytes = byte_count(call.outputs[index].dtype, shape);
    if (bytes == 0) return;
    void* source = nullptr;
    runtime_.check(api_.GetTensorMutableData(result, &source));
    if (provider_ == Provider::Cpu) {
      std::memcpy(destination, source, bytes);
      return;
    }
    auto* const stream = static_cast<cuda::Stream>(call.stream);
    cuda::driver().copy_to_device(cuda::address_of(destination), source, bytes, stream);
    cuda::driver().synchronize_stream(stream);
  }

  const Runtime& runtime_;
  const OrtApi& api_;
  Provider provider_;
  Owned<OrtSession> session_;
  Owned<OrtMemoryInfo> memory_;
  std::vector<DelegateModel::Input> inputs_;
  std::vector<DelegateModel::Output> outputs_;
  std::vector<const char*> input_names_, output_names_;
};

class OnnxRuntime final : public Delegate {
 public:
  std::string name() const override { return "onnxruntime"; }

  std::string open(Device device) override {
    const Runtime& runtime = Runtime::find();
    const std::string found = formatted("ONNX Runtime {} ({})", runtime.version, to_utf8(runtime.file));
    if (!device.is_cuda()) return found;
    if (std::ranges::count(runtime.providers, "CUDAExecutionProvider") == 0) {
      throw UserError("{} is for CPUs only. Run `pip uninstall onnxruntime` and `pip install onnxruntime-gpu`", found);
    }
    try {
      const auto options = runtime.create(runtime.api->ReleaseSessionOptions, runtime.api->CreateSessionOptions);
      add_cuda(runtime, options.get(), device.index, false);
    } catch (const UserError& error) {
      throw UserError(
          "{} cannot start its CUDA provider. Run `pip install onnxruntime-gpu[cuda,cudnn]`, and put those "
          "libraries on the loader's path. {}",
          found, error.what());
    }
    return found;
  }

  std::unique_ptr<DelegateSession> build(const DelegateModel& model) override {
    const Runtime& runtime = Runtime::find();
    if (!model.device.is_cuda()) return std::make_unique<Session>(runtime, model, Provider::Cpu);
    // That provider has no switch for TF32, and would build again for each shape outside a stated range.
    const auto is_bounded = [](const DelegateModel::Input& input) { return std::ranges::count(input.most, -1) == 0; };
    if (model.allows_tf32 && std::ranges::all_of(model.inputs, is_bounded) &&
        std::ranges::count(runtime.providers, "TensorrtExecutionProvider") != 0) {
      try {
        return std::make_unique<Session>(runtime, model, Provider::TensorRt);
      } catch (const UserError& error) {
        log_info("ONNX Runtime's TensorRT provider is passed over. {}", error.what());
      }
    }
    return std::make_unique<Session>(runtime, model, Provider::Cuda);
  }
};

}  // namespace

std::shared_ptr<Delegate> make_delegate() { return std::make_shared<OnnxRuntime>(); }

}  // namespace tensorweld::onnxruntime
