// The path of every call. It reaches torch only through Python objects, so that it fits any version of torch, and with
// fixed shapes it allocates nothing but the results.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <memory_resource>
#include <optional>

#include "base/error.h"
#include "bindings.h"
#include "engine/layout.h"
#include "engine/parts.h"
#include "ir/dtype.h"
#include "tensorweld/engine.h"

namespace tensorweld::python {
namespace {

using Sizes = std::span<const int64_t>;
using Tensors = std::pmr::vector<nb::object>;

nb::object owned(PyObject* object) {
  if (object == nullptr) throw nb::python_error();
  return nb::steal(object);
}

nb::object interned(const char* name) { return owned(PyUnicode_InternFromString(name)); }

nb::object attribute(nb::handle object, nb::handle name) { return owned(PyObject_GetAttr(object.ptr(), name.ptr())); }

nb::object call_method(nb::handle object, nb::handle name) {
  PyObject* self = object.ptr();
  return owned(PyObject_VectorcallMethod(name.ptr(), &self, 1, nullptr));
}

int64_t item(nb::handle tuple, size_t index) {
  return PyLong_AsLongLong(PyTuple_GetItem(tuple.ptr(), static_cast<Py_ssize_t>(index)));
}

nb::tuple to_tuple(Sizes values) { return nb::tuple(nb::cast(std::vector<int64_t>(values.begin(), values.end()))); }

/// The arguments of torch.empty_strided for a dense tensor.
struct Recipe {
  Recipe(Sizes sizes, const std::vector<int>& order, nb::handle dtype) : shape(to_tuple(sizes)), dtype(dtype) {
    std::vector<int64_t> steps(sizes.size());
    dense_strides(sizes, order, steps);
    strides = to_tuple(steps);
  }

  nb::tuple shape, strides;
  nb::handle dtype;
};

/// A device whose memory the engine can be given.
struct Place {
  Device device;
  nb::object torch_device;
  nb::object empty_strided;  ///< (shape, strides, dtype) -> tensor

  nb::object allocate(const Recipe& recipe) const { return empty_strided(recipe.shape, recipe.strides, recipe.dtype); }
};

/// What one call holds on to.
struct Frame {
  std::array<std::byte, 8192> stack;
  std::pmr::monotonic_buffer_resource arena{stack.data(), stack.size()};
  std::pmr::vector<TensorView> inputs{&arena}, outputs{&arena};
  Tensors results{&arena};
  std::vector<std::vector<int64_t>> output_shapes;

  struct Copy {
    nb::object original, copy;
    bool updated;
  };
  std::vector<Copy> copies;
  /// Set when the inputs ask for the results to be elsewhere than the example's were.
  const Place* results_place = nullptr;

  std::span<int64_t> integers(size_t count) {
    return {std::pmr::polymorphic_allocator<int64_t>(&arena).allocate(count), count};
  }

  /// A tensor that is dense in the engine's order.
  TensorView view(void* data, DType dtype, Sizes shape, const std::vector<int>& order, Device device) {
    if (shape.size() != order.size() || std::ranges::is_sorted(order)) return {data, dtype, shape, device};
    const std::span strides = integers(shape.size());
    dense_strides(shape, order, strides);
    return {data, dtype, shape, device, strides};
  }
};

/// Calls an engine with torch tensors.
class TorchPath {
 public:
  /// `state` fills the engine's last inputs. `input_devices` and `output_devices` are those of the example.
  TorchPath(Engine& engine, nb::handle torch, const nb::list& input_devices, const nb::list& output_devices,
            const nb::list& state, bool flat_inputs, bool single_output)
      : engine_(engine),
        tensor_type_(torch.attr("tensor_type")),
        host_{Device{}, torch.attr("host"), torch.attr("empty_on_host")},
        own_{engine_.device(), torch.attr("device"), torch.attr("empty_on_device")},
        current_stream_(torch.attr("current_stream")),
        device_index_(nb::int_(engine_.device().index)),
        given_inputs_(input_devices.size()),
        flat_inputs_(flat_inputs),
        single_output_(single_output) {
    for (const auto [name, dtype] : nb::cast<nb::dict>(torch.attr("dtypes"))) {
      if (const auto known = dtype_named(nb::cast<std::string>(name))) dtypes_.emplace_back(*known, nb::borrow(dtype));
    }
    for (const nb::handle device : input_devices) input_devices_.push_back(nb::borrow(device));
    set_state(state);
    for (const nb::handle device : output_devices) {
      const TensorInfo& info = engine_.outputs().at(outputs_.size());
      Output& output = outputs_.emplace_back(Output{nb::borrow(device), place_of(device)});
      if (info.fixed_shape) output.recipe.emplace(*info.fixed_shape, info.order, torch_dtype(info.dtype));
    }
  }

  /// A call in another thread keeps the tensors that it began with.
  void set_state(const nb::list& tensors) {
    auto state = std::make_shared<std::vector<State>>();
    for (const nb::handle tensor : tensors) state->push_back(bind_state(tensor, given_inputs_ + state->size()));
    state_ = std::move(state);
  }

  /// Engine.__call__. Anything but the example's flat list of torch tensors that want no gradients goes to the Python
  /// class.
  nb::object call(nb::handle self, const nb::args& args, const nb::kwargs& kwargs) {
    if (!flat_inputs_ || kwargs.size() != 0 || args.size() != given_inputs_ || !are_tensors(args) ||
        want_gradients(args)) {
      return self.attr("_call_nested")(args, kwargs);
    }
    Frame frame;
    execute(frame, args, false,
            [&](const auto& allocate, void* stream) { engine_.run(frame.inputs, allocate, stream); });
    return single_output_ ? frame.results[0] : self.attr("_assemble")(to_list(frame.results));
  }

  /// With `on_host`, inputs may be on the host wherever the example's were, and the results will be.
  nb::list run(const nb::tuple& tensors, bool on_host) {
    Frame frame;
    execute(frame, checked(tensors), on_host,
            [&](const auto& allocate, void* stream) { engine_.run(frame.inputs, allocate, stream); });
    return to_list(frame.results);
  }

  Profile profile(const nb::tuple& tensors, bool on_host) {
    Frame frame;
    Profile profile;
    execute(frame, checked(tensors), on_host,
            [&](const auto& allocate, void* stream) { profile = engine_.profile(frame.inputs, allocate, stream); });
    return profile;
  }

 private:
  struct State {
    nb::object tensor;
    std::optional<TensorView> view;  ///< Absent if each call has to copy the tensor.
  };
  struct Output {
    nb::object device;
    const Place* place;            ///< Null for a device that only torch reaches.
    std::optional<Recipe> recipe;  ///< For a fixed shape.
  };

  static nb::list to_list(const Tensors& tensors) {
    nb::list list;
    for (const nb::object& tensor : tensors) list.append(tensor);
    return list;
  }

  bool are_tensors(const nb::tuple& values) const {
    auto* type = reinterpret_cast<PyTypeObject*>(tensor_type_.ptr());
    for (const nb::handle value : values) {
      if (!PyObject_TypeCheck(value.ptr(), type)) return false;
    }
    return true;
  }

  bool want_gradients(const nb::tuple& tensors) const {
    for (const nb::handle tensor : tensors) {
      if (attribute(tensor, requires_grad_name_).ptr() == Py_True) return true;
    }
    return false;
  }

  const nb::tuple& checked(const nb::tuple& tensors) const {
    if (tensors.size() == given_inputs_ && are_tensors(tensors)) return tensors;
    throw InternalError("expected {} tensors from the Python class", given_inputs_);
  }

  nb::handle torch_dtype(DType dtype) const {
    return std::ranges::find(dtypes_, dtype, &std::pair<DType, nb::object>::first)->second;
  }

  DType dtype_of(nb::handle tensor, const TensorInfo& info) const {
    const nb::object given = attribute(tensor, dtype_name_);
    for (const auto& [dtype, object] : dtypes_) {
      if (object.is(given)) return dtype;
    }
    throw UserError("input '{}': expected the dtype {}, got {}", info.name, info.dtype, nb::str(given).c_str());
  }

  const Place* place_of(nb::handle device) const {
    if (device.equal(own_.torch_device)) return &own_;
    return device.equal(host_.torch_device) ? &host_ : nullptr;
  }

  void* address_of(nb::handle tensor) const { return PyLong_AsVoidPtr(call_method(tensor, data_ptr_name_).ptr()); }

  Sizes shape_of(nb::handle tensor, Frame& frame) const {
    const nb::object shape = attribute(tensor, shape_name_);
    const auto rank = static_cast<size_t>(PyTuple_Size(shape.ptr()));
    const std::span sizes = frame.integers(rank);
    for (size_t axis = 0; axis < rank; ++axis) sizes[axis] = item(shape, axis);
    return sizes;
  }

  bool is_laid_out(nb::handle tensor, const TensorView& view, const std::vector<int>& order) const {
    if (reinterpret_cast<uintptr_t>(view.data) % Engine::kAlignment != 0) return false;
    const nb::object strides = call_method(tensor, stride_name_);
    int64_t step = 1;
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
      if (view.shape[*axis] != 1 && item(strides, *axis) != step) return false;
      step *= view.shape[*axis];
    }
    return true;
  }

  State bind_state(nb::handle tensor, size_t index) {
    const TensorInfo& info = engine_.inputs().at(index);
    input_devices_.resize(engine_.inputs().size());
    input_devices_[index] = attribute(tensor, device_name_);
    State state{nb::borrow(tensor)};
    const Place* place = place_of(input_devices_[index]);
    if (place == nullptr) return state;
    const TensorView view{address_of(tensor), info.dtype, info.fixed_shape.value(), place->device};
    if (is_laid_out(tensor, view, info.order)) state.view = view;
    return state;
  }

  /// The next input. One that the engine cannot read as it is gets copied by torch.
  void add_input(Frame& frame, nb::handle tensor, bool on_host) const {
    const size_t index = frame.inputs.size();
    const TensorInfo& info = engine_.inputs()[index];
    const nb::object device = attribute(tensor, device_name_);
    const Place* place = place_of(device);
    if (!device.equal(input_devices_[index])) {
      if (place != &own_ && !(on_host && place == &host_)) {
        throw UserError("input '{}': expected a tensor on {}, got one on {}", info.name,
                        nb::str(input_devices_[index]).c_str(), nb::str(device).c_str());
      }
      if (!on_host) frame.results_place = &own_;
    }
    const DType dtype = dtype_of(tensor, info);
    const Place& reached = place != nullptr ? *place : own_;
    TensorView& view = frame.inputs.emplace_back(
        frame.view(address_of(tensor), dtype, shape_of(tensor, frame), info.order, reached.device));
    // The engine itself rejects a wrong rank.
    if (view.shape.size() != info.order.size() || (place != nullptr && is_laid_out(tensor, view, info.order))) return;
    engine_.parts().tally->add(
        Tally::Kind::Copy,
        place != nullptr ? "was not dense and aligned in the engine's layout" : "was on another device", info.name);
    nb::object original = tensor.attr("detach")();
    nb::object copy = reached.allocate(Recipe(view.shape, info.order, torch_dtype(dtype))).attr("copy_")(original);
    view.data = address_of(copy);
    frame.copies.push_back({std::move(original), std::move(copy), info.updated});
  }

  void make_output(Frame& frame, size_t index, Sizes shape) const {
    const TensorInfo& info = engine_.outputs()[index];
    const Output& output = outputs_[index];
    const Place* wanted = frame.results_place != nullptr ? frame.results_place : output.place;
    const Place& place = wanted != nullptr ? *wanted : own_;
    frame.results[index] = output.recipe ? place.allocate(*output.recipe)
                                         : place.allocate(Recipe(shape, info.order, torch_dtype(info.dtype)));
    frame.outputs[index] = frame.view(address_of(frame.results[index]), info.dtype, shape, info.order, place.device);
  }

  /// Makes all but those whose shape depends on data, so that the call need not take the GIL again.
  void make_outputs(Frame& frame) const {
    frame.outputs.resize(outputs_.size());
    frame.results.resize(outputs_.size());
    for (size_t index = 0; index < outputs_.size(); ++index) {
      const TensorInfo& info = engine_.outputs()[index];
      if (info.depends_on_data) continue;
      if (!info.fixed_shape && frame.output_shapes.empty()) frame.output_shapes = engine_.output_shapes(frame.inputs);
      make_output(frame, index, info.fixed_shape ? *info.fixed_shape : frame.output_shapes[index]);
    }
  }

  template <class Launch>
  void execute(Frame& frame, const nb::tuple& tensors, bool on_host, Launch launch) {
    frame.inputs.reserve(engine_.inputs().size());
    if (on_host) frame.results_place = &host_;
    for (const nb::handle tensor : tensors) add_input(frame, tensor, on_host);
    const std::shared_ptr<const std::vector<State>> held = state_;
    for (const State& state : *held) {
      const TensorInfo& info = engine_.inputs()[frame.inputs.size()];
      // `share_memory_` moves a tensor's memory, and frees the old.
      if (state.view && (!info.updated || address_of(state.tensor) == state.view->data)) {
        const TensorView& view = *state.view;
        frame.inputs.push_back(frame.view(view.data, view.dtype, view.shape, info.order, view.device));
      } else {
        add_input(frame, state.tensor, false);
      }
    }
    make_outputs(frame);
    const auto allocate = [&](size_t index, Sizes shape) {
      if (!frame.results[index].is_valid()) {
        const nb::gil_scoped_acquire locked;
        make_output(frame, index, shape);
      }
      return frame.outputs[index];
    };
    void* stream = current_stream_.is_none() ? nullptr : PyLong_AsVoidPtr(current_stream_(device_index_).ptr());
    {
      const nb::gil_scoped_release unlocked;
      launch(allocate, stream);
    }
    for (const auto& [original, copy, updated] : frame.copies) {
      if (updated) original.attr("copy_")(copy);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (frame.results_place != nullptr || outputs_[i].place != nullptr) continue;
      frame.results[i] = frame.results[i].attr("to")(outputs_[i].device);
    }
  }

  Engine& engine_;
  nb::object tensor_type_;
  Place host_, own_;
  nb::object current_stream_, device_index_;
  size_t given_inputs_;
  bool flat_inputs_, single_output_;
  std::vector<std::pair<DType, nb::object>> dtypes_;
  std::vector<nb::object> input_devices_;
  std::shared_ptr<const std::vector<State>> state_;
  std::vector<Output> outputs_;
  nb::object data_ptr_name_ = interned("data_ptr"), device_name_ = interned("device"), dtype_name_ = interned("dtype"),
             shape_name_ = interned("shape"), stride_name_ = interned("stride"),
             requires_grad_name_ = interned("requires_grad");
};

/// The base of the Python class Engine.
class Caller : public Engine {
 public:
  explicit Caller(Engine& built) : Engine(std::move(built)) {}

  /// Only the first use counts, since other threads may be in a call.
  void use_torch(nb::handle torch, const nb::list& input_devices, const nb::list& output_devices, const nb::list& state,
                 bool flat_inputs, bool single_output) {
    auto path =
        std::make_unique<TorchPath>(*this, torch, input_devices, output_devices, state, flat_inputs, single_output);
    if (!torch_) torch_ = std::move(path);
  }

  TorchPath& torch() const {
    if (!torch_) throw InternalError("the engine has no access to torch");
    return *torch_;
  }

  nb::object call(nb::handle self, const nb::args& args, const nb::kwargs& kwargs) const {
    return torch_ ? torch_->call(self, args, kwargs) : self.attr("_call_nested")(args, kwargs);
  }

 private:
  std::unique_ptr<TorchPath> torch_;
};

}  // namespace

void bind_caller(nb::module_& module) {
  nb::class_<Caller, Engine>(module, "Caller")
      .def(nb::init<Engine&>())
      .def("__init__",
           [](Caller* self, Engine& built, nb::handle torch, const nb::list& input_devices,
              const nb::list& output_devices, const nb::list& state, bool flat_inputs, bool single_output) {
             (new (self) Caller(built))
                 ->use_torch(torch, input_devices, output_devices, state, flat_inputs, single_output);
           })
      .def("_use_torch", &Caller::use_torch)
      .def("_set_state", [](Caller& self, const nb::list& tensors) { self.torch().set_state(tensors); })
      .def("__call__", [](nb::pointer_and_handle<Caller> self, const nb::args& args,
                          const nb::kwargs& kwargs) { return self.p->call(self.h, args, kwargs); })
      .def("_run",
           [](Caller& self, const nb::tuple& tensors, bool on_host) { return self.torch().run(tensors, on_host); })
      .def("_profile",
           [](Caller& self, const nb::tuple& tensors, bool on_host) { return self.torch().profile(tensors, on_host); });
}

}  // namespace tensorweld::python
