// Delegates that are written in Python, and where pip's libraries are.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "base/library.h"
#include "bindings.h"
#include "tensorweld/delegate.h"

namespace tensorweld::python {
namespace {

/// Runs Python code from any thread. Its errors become ours, so that another back end can take over.
template <class Action>
auto in_python(const Action& action) {
  const nb::gil_scoped_acquire gil;
  try {
    return action();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    throw UserError("{}", nb::str(error.value()).c_str());
  }
}

/// Valid only during the call that it is passed to.
nb::object view_of(std::span<const std::byte> bytes) {
  // Python wants an address even for no bytes.
  const char* data = bytes.empty() ? "" : reinterpret_cast<const char*>(bytes.data());
  return nb::steal(PyMemoryView_FromMemory(const_cast<char*>(data), std::ssize(bytes), PyBUF_READ));
}

nb::list to_list(std::span<const TensorView> tensors) {
  nb::list all;
  for (const TensorView& tensor : tensors) {
    all.append(nb::make_tuple(reinterpret_cast<uintptr_t>(tensor.data),
                              std::vector(tensor.shape.begin(), tensor.shape.end())));
  }
  return all;
}

class PythonSession final : public DelegateSession {
 public:
  explicit PythonSession(nb::object session) : session_(session.release()) {}
  ~PythonSession() override {
    if (!nb::is_alive()) return;
    const nb::gil_scoped_acquire gil;
    session_.dec_ref();
  }

  void run(const DelegateCall& call) override {
    in_python([&] {
      session_.attr("run")(to_list(call.inputs), to_list(call.outputs), reinterpret_cast<uintptr_t>(call.stream));
    });
  }
  std::string description() const override {
    return in_python([&] { return nb::cast<std::string>(session_.attr("description")); });
  }
  std::vector<std::byte> save() const override {
    return in_python([&] {
      const auto saved = nb::cast<nb::bytes>(session_.attr("save")());
      const auto* first = static_cast<const std::byte*>(saved.data());
      return std::vector(first, first + saved.size());
    });
  }

 private:
  nb::handle session_;
};

/// A module's functions `open_library`, `build` and `load`. It is imported when first needed.
class PythonDelegate final : public Delegate {
 public:
  PythonDelegate(std::string name, const char* module) : name_(std::move(name)), module_(module) {}

  std::string name() const override { return name_; }
  std::string open(Device /*device*/) override {
    return in_python([&] { return nb::cast<std::string>(function("open_library")()); });
  }
  std::unique_ptr<DelegateSession> build(const DelegateModel& model) override {
    return in_python([&] { return std::make_unique<PythonSession>(function("build")(model)); });
  }
  std::unique_ptr<DelegateSession> load(const DelegateModel& model, std::span<const std::byte> saved) override {
    return in_python([&] { return std::make_unique<PythonSession>(function("load")(model, view_of(saved))); });
  }

 private:
  nb::object function(const char* name) const { return nb::module_::import_(module_).attr(name); }

  std::string name_;
  const char* module_;
};

}  // namespace

void bind_delegates(nb::module_& module) {
  using Input = DelegateModel::Input;
  using Output = DelegateModel::Output;
  nb::class_<Input>(module, "DelegateInput")
      .def_ro("name", &Input::name)
      .def_ro("least", &Input::least)
      .def_ro("typical", &Input::typical)
      .def_ro("most", &Input::most);
  nb::class_<Output>(module, "DelegateOutput")
      .def_ro("name", &Output::name)
      .def_ro("shape_depends_on_data", &Output::shape_depends_on_data);
  nb::class_<DelegateModel>(module, "DelegateModel")
      .def_ro("inputs", &DelegateModel::inputs)
      .def_ro("outputs", &DelegateModel::outputs)
      .def_ro("allows_tf32", &DelegateModel::allows_tf32)
      .def_prop_ro("onnx", [](const DelegateModel& model) { return view_of(model.onnx); })
      .def_prop_ro("file",
                   [](const DelegateModel& model) { return model.file.empty() ? nb::none() : nb::cast(model.file); });
  register_delegate(std::make_shared<PythonDelegate>("tensorrt", "tensorweld._tensorrt"));

  for (const nb::handle entry : nb::module_::import_("sys").attr("path")) {
    if (std::filesystem::path root; nb::try_cast(entry, root) && root.is_absolute()) add_library_root(root);
  }
}

}  // namespace tensorweld::python
