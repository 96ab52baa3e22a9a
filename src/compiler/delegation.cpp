#include "compiler/delegation.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <mutex>
#include <set>

#include "base/cache.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/private_files.h"
#include "compiler/backends.h"
#include "engine/layout.h"
#include "export/export.h"
#include "passes/subgraphs.h"
#include "runtime/cuda_device.h"
#include "runtime/driver.h"

namespace tensorweld {
namespace {

constexpr std::string_view kEngines = "engines";

int64_t weight_size(Value weight) { return weight->elements().value() * byte_size(weight->dtype); }

/// Visits the tensors of a graph and of those inside it.
void for_each_tensor(const onnx::Graph& graph, const std::function<void(const onnx::Tensor&)>& visit) {
  std::ranges::for_each(graph.initializers, visit);
  for (const onnx::Node& node : graph.nodes) {
    for (const auto& [name, value, reference] : node.attributes) {
      if (const auto* tensor = std::get_if<onnx::Tensor>(&value)) visit(*tensor);
      if (const auto* inner = std::get_if<std::shared_ptr<const onnx::Graph>>(&value)) for_each_tensor(**inner, visit);
    }
  }
}

bool allows_tf32(const Graph& graph) {
  return !has_node(graph, [](Value node) {
    if (node->is<op::Custom>()) return true;
    if (node->inputs.empty() || node->inputs[0]->dtype != DType::Float32) return false;
    if (const auto* matmul = node->as<op::MatMul>()) return !matmul->tf32;
    if (const auto* convolution = node->as<op::Convolution>()) return !convolution->tf32;
    return node->is<op::Attention>();
  });
}

/// The graph's ports under the names of `inputs` and `outputs`.
DelegateModel describe(const Graph& graph, Device device, const std::vector<std::string>& inputs,
                       const std::vector<std::string>& outputs) {
  DelegateModel model{.device = device, .allows_tf32 = allows_tf32(graph)};
  for (const auto& [name, value] : graph.inputs()) {
    DelegateModel::Input input{inputs[model.inputs.size()]};
    for (const Size& size : value->shape) {
      input.least.push_back(size.min());
      input.typical.push_back(size.typical());
      input.most.push_back(size.max() < INT32_MAX ? size.max() : -1);
    }
    model.inputs.push_back(std::move(input));
  }
  const Signature signature = graph.signature();
  for (Value result : graph.results()) {
    model.outputs.push_back({outputs[model.outputs.size()], signature.depends_on_data(result->shape)});
  }
  return model;
}

template <class Ports>
std::vector<std::string> names_of(const Ports& ports) {
  std::vector<std::string> names;
  for (const auto& port : ports) names.push_back(port.name);
  return names;
}

/// Whether a model's file takes and gives just what the graph does.
bool has_ports_of(const onnx::Graph& source, const Graph& graph) {
  const auto is_same = [](const onnx::ValueInfo& info, const Graph::Named& port) {
    return info.name == port.name && info.type == onnx::element_type(port.value->dtype);
  };
  std::vector<onnx::ValueInfo> needed = source.inputs;
  std::erase_if(needed, [&](const onnx::ValueInfo& input) {
    return std::ranges::count(source.initializers, input.name, &onnx::Tensor::name) != 0;
  });
  // ONNX Runtime does not fill the buffer of an output that is an input, or that is listed again.
  std::set<std::string_view> names;
  for (const auto* ports : {&source.inputs, &source.outputs}) {
    if (!std::ranges::all_of(*ports, [&](const auto& port) { return names.insert(port.name).second; })) return false;
  }
  return graph.updates().empty() && std::ranges::equal(needed, graph.inputs(), is_same) &&
         std::ranges::equal(source.outputs, graph.outputs(), is_same);
}

/// Exporters declare the example's sizes for outputs that vary.
bool declares_other_sizes(const onnx::ValueInfo& output, const Shape& shape) {
  const auto allows = [](const onnx::Dimension& declared, const Size& size) {
    return !std::holds_alternative<int64_t>(declared) || size == std::get<int64_t>(declared);
  };
  return output.shape && !std::ranges::equal(*output.shape, shape, allows);
}

class DelegateExecutable final : public Executable {
 public:
  DelegateExecutable(const Graph& graph, std::span<const WeightData> weights, const BuildOptions& options)
      : backend_(options.placement.backend),
        device_(options.placement.device),
        signature_(graph.signature()),
        delegate_(find_delegate(backend_)),
        identity_(formatted("{} on {}", delegate_->open(device_), device_name())) {
    for (const Port& port : signature_.outputs) depends_on_data_.push_back(signature_.depends_on_data(port.shape));
    for (const auto& [input, value] : graph.updates()) updated_.push_back(input->as<op::Input>()->index);
    for (const auto& [name, value] : graph.weights()) weight_bytes_ += weight_size(value);
    const auto context = enter();
    if (options.onnx) {
      try {
        build_from_source(graph, *options.onnx);
      } catch (const Error& error) {
        if (options.onnx->is_all_there_is) throw;
        log_info("{} gets our export of the model in place of its file: {}", backend_, error.what());
      }
    }
    if (!session_) build_from_export(graph, weights, options.saved);
  }

  ~DelegateExecutable() override {
    if (!device_.is_cuda()) return;
    const cuda::ContextScope context(cuda::primary_context(device_.index), std::nothrow);
    cuda::driver().synchronize_context.unchecked();
    session_.reset();
  }

  void run(const Call& call) override {
    const auto context = enter();
    std::vector<std::vector<int64_t>> shapes;
    std::vector<TensorView> views;
    shapes.reserve(call.inputs.size() + call.outputs.size());
    views.reserve(shapes.capacity() + updated_.size());
    const auto add = [&](const Port& port, void* data) {
      views.push_back({data, port.dtype, shapes.emplace_back(evaluate(port.shape, call.sizes)), device_});
    };
    for (size_t i = 0; i < call.inputs.size(); ++i) add(signature_.inputs[i], call.inputs[i]);
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (depends_on_data_[i]) {
        views.push_back({nullptr, signature_.outputs[i].dtype, {}, device_});
      } else {
        add(signature_.outputs[i], call.outputs[i]);
      }
    }
    if (updated_.empty()) return run_on(views, call);

    // ONNX has no state, so an input's new contents are an output that is copied over it.
    const std::lock_guard lock(update_mutex_);
    scratch_.resize(updated_.size());
    for (size_t i = 0; i < updated_.size(); ++i) {
      views.push_back(views[updated_[i]]);
      views.back().data = scratch_[i].reserve(device_, byte_count(views.back().dtype, views.back().shape));
    }
    run_on(views, call);
    for (size_t i = 0; i < updated_.size(); ++i) {
      copy(views[updated_[i]], views[views.size() - updated_.size() + i].data, call.stream);
    }
    if (device_.is_cuda()) cuda::driver().synchronize_stream(static_cast<cuda::Stream>(call.stream));
  }

  void synchronize() override {
    if (const auto context = enter()) cuda::driver().synchronize_context();
  }

  ExecutableSummary summary() const override {
    return {.device = device_name(), .steps = {{backend_, session_->description()}}, .weight_bytes = weight_bytes_};
  }

  std::vector<double> profile(const Call& call) override {
    synchronize();
    const auto start = std::chrono::steady_clock::now();
    run(call);
    synchronize();
    return {std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count()};
  }

  std::optional<SavedBuild> save() const override {
    const auto context = enter();
    std::vector<std::byte> bytes = session_->save();
    if (bytes.empty()) return std::nullopt;
    return SavedBuild{backend_, device_name(), 0, SharedBytes(std::move(bytes))};
  }

 private:
  struct Scratch {
    void* reserve(Device device, size_t bytes) {
      if (!device.is_cuda()) {
        host.resize(bytes);
        return host.data();
      }
      if (gpu.size() < bytes) gpu = cuda::DeviceMemory(device.index, bytes);
      return gpu.data();
    }

    std::vector<std::byte> host;
    cuda::DeviceMemory gpu;
  };

  std::string device_name() const { return device_.is_cuda() ? cuda::device_name(device_.index) : "cpu"; }

  std::optional<cuda::ContextScope> enter() const {
    if (!device_.is_cuda()) return std::nullopt;
    return std::optional<cuda::ContextScope>(std::in_place, cuda::primary_context(device_.index));
  }

  void run_on(std::span<const TensorView> views, const Call& call) const {
    session_->run({views.first(call.inputs.size()), views.subspan(call.inputs.size()), call.stream,
                   call.allocate != nullptr ? *call.allocate : OutputAllocator()});
  }

  void copy(const TensorView& to, const void* from, void* stream) const {
    const size_t bytes = byte_count(to.dtype, to.shape);
    if (bytes == 0) return;
    if (!device_.is_cuda()) {
      std::memcpy(to.data, from, bytes);
      return;
    }
    cuda::driver().copy_on_device(cuda::address_of(to.data), cuda::address_of(from), bytes,
                                  static_cast<cuda::Stream>(stream));
  }

  /// The user's files are kept from the delegate: they may have changed by now, or do so while it has them mapped.
  void build_from_source(const Graph& graph, const OnnxSource& source) {
    if (!has_ports_of(source.model->graph, graph)) throw UserError("their inputs or outputs differ");
    DelegateModel model = describe(graph, device_, names_of(graph.inputs()), names_of(graph.outputs()));
    onnx::Model contents = *source.model;
    bool is_as_read = !contents.has_external_data;
    for (size_t i = 0; i < contents.graph.outputs.size(); ++i) {
      onnx::ValueInfo& output = contents.graph.outputs[i];
      if (depends_on_data_[i] || !declares_other_sizes(output, signature_.outputs[i].shape)) continue;
      // ONNX Runtime holds the buffers that it is given to what is declared.
      output.shape.reset();
      contents.graph.value_infos.clear();
      is_as_read = false;
    }
    if (is_as_read) return build_from_bytes(std::move(model), source.bytes.view());
    build_from_model(std::move(model), contents);
  }

  void build_from_export(const Graph& graph, std::span<const WeightData> weights, std::span<const SavedBuild> saved) {
    // On a CPU a delegate is the default, and so must give what our evaluator does.
    const bool on_cpu = !device_.is_cuda();
    const onnx::Model exported = export_onnx(graph, weights_on_host(graph, weights, device_),
                                             {.widen_floats = on_cpu, .pin_edge_cases = on_cpu});
    DelegateModel model = describe(graph, device_, names_of(exported.graph.inputs), names_of(exported.graph.outputs));
    for (const SavedBuild& build : saved) {
      if (build.backend == backend_ && build.target == device_name() && load(model, build.bytes.view())) return;
    }
    build_from_model(std::move(model), exported);
  }

  void build_from_model(DelegateModel model, const onnx::Model& contents) {
    size_t bytes = 0;
    for_each_tensor(contents.graph, [&](const onnx::Tensor& tensor) { bytes += tensor.data.size(); });
    if (bytes < limits::kFileBytes / 2) return build_from_bytes(std::move(model), onnx::write_model(contents));
    // Engines map external data, so it stays for as long as the session does.
    model.file = folder_.emplace().path() / "model.onnx";
    onnx::save_model(contents, model.file);
    // The file holds the tensors, or else the name of their file, which has their digest.
    const CacheKey key = CacheKey().add(map_file(model.file).view());
    build(std::move(model), key);
  }

  void build_from_bytes(DelegateModel model, std::span<const std::byte> bytes) {
    model.onnx = bytes;
    build(std::move(model), CacheKey().add(bytes));
  }

  bool load(DelegateModel model, std::span<const std::byte> saved) {
    model.onnx = {};
    model.file.clear();
    try {
      session_ = delegate_->load(model, saved);
      log_info("{} loaded an engine that it had built before", backend_);
    } catch (const Error& error) {
      log_info("{} builds its engine again: {}", backend_, error.what());
    }
    return session_ != nullptr;
  }

  /// `key` covers the model's contents.
  void build(DelegateModel model, CacheKey key) {
    key.add(backend_).add(identity_).add(model.allows_tf32 ? "tf32" : "");
    for (const auto& [name, least, typical, most] : model.inputs) key.add(formatted("{} {} {}", least, typical, most));
    model.key = key.hex();
    const Cache cache;
    if (const auto saved = cache.find(kEngines, key); saved && load(model, *saved)) return;
    session_ = delegate_->build(model);
    if (const std::vector<std::byte> saved = session_->save(); !saved.empty()) cache.store(kEngines, key, saved);
  }

  std::string backend_;
  Device device_;
  Signature signature_;
  std::shared_ptr<Delegate> delegate_;
  std::string identity_;  ///< Of the library and the GPU.
  std::vector<bool> depends_on_data_;
  std::vector<size_t> updated_;  ///< The inputs whose new contents follow the outputs.
  int64_t weight_bytes_ = 0;
  std::optional<TemporaryFolder> folder_;
  std::unique_ptr<DelegateSession> session_;
  std::mutex update_mutex_;
  std::vector<Scratch> scratch_;
};

}  // namespace

std::vector<SharedBytes> weights_on_host(const Graph& graph, std::span<const WeightData> weights, Device device) {
  std::vector<SharedBytes> all;
  for (const auto& [name, value] : graph.weights()) {
    const WeightData& weight = weights[all.size()];
    const size_t bytes = weight_size(value);
    if (!weight.on_gpu || bytes == 0) {
      all.emplace_back(std::span(static_cast<const std::byte*>(weight.data), bytes), nullptr);
      continue;
    }
    std::vector<std::byte> copy(bytes);
    const cuda::ContextScope context(cuda::primary_context(device.index));
    cuda::driver().copy_to_host(copy.data(), cuda::address_of(weight.data), bytes, nullptr);
    cuda::driver().synchronize_stream(nullptr);
    all.emplace_back(std::move(copy));
  }
  return all;
}

std::unique_ptr<Executable> build_delegated(const Graph& graph, std::span<const WeightData> weights,
                                            const BuildOptions& options) {
  return std::make_unique<DelegateExecutable>(graph, weights, options);
}

}  // namespace tensorweld
