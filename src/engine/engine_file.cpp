#include "engine/engine_file.h"

#include <cstring>
#include <fstream>
#include <mutex>

#include "base/files.h"
#include "base/library.h"
#include "base/parallel.h"
#include "engine/layout.h"
#include "runtime/driver.h"
#include "weld/archive.h"

namespace tensorweld {
namespace weld {

// These names are the file format: add to them, and never change one.
TW_FIELDS(Condition, holds, text)
TW_FIELDS(Boundary, input_orders, output_orders, conditions)
TW_FIELDS(SavedBuild, backend, target, format, bytes)
TW_FIELDS(EngineFile, writer, signature, boundary, convention, precision, precision_error, recipe, weights, state,
          builds)

}  // namespace weld

namespace {

void check_values(std::span<const Port> ports, std::span<const SharedBytes> values) {
  if (ports.size() != values.size()) throw UserError("expected {} tensors, got {}", ports.size(), values.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    if (byte_count(ports[i]) == values[i].size()) continue;
    throw UserError("expected {} bytes for '{}', got {}", byte_count(ports[i]), ports[i].name, values[i].size());
  }
}

EngineFile parse(weld::Sections sections) {
  try {
    auto file = weld::decode<EngineFile>(std::move(sections), weld::Missing::KeepsDefault);
    const std::span inputs(file.signature.inputs);
    check_values(file.signature.weights, file.weights);
    check_values(inputs.last(std::min(file.state.size(), inputs.size())), file.state);
    const Interface possible(file.signature, file.boundary);
    return file;
  } catch (const UserError& error) {
    throw UserError("it is malformed, or from a later release: {}", error.what());
  }
}

/// A mapping follows its file, and reading past the end of a shortened one is fatal. The stream stays with that file
/// even after another has taken its name.
class Mapping {
 public:
  Mapping(const std::filesystem::path& path, SharedBytes contents)
      : name_(to_utf8(path)), contents_(std::move(contents)), digest_(weld::digest(contents_)) {
    // Windows lets nobody shorten a mapped file, nor replace one that a stream has open.
    if (!kIsWindows) stream_.open(path, std::ios::binary);
  }

  void check() {
    const std::lock_guard lock(mutex_);
    try {
      const bool is_whole =
          kIsWindows || stream_.seekg(0, std::ios::end).tellg() == static_cast<std::streamoff>(contents_.size());
      if (is_whole && weld::digest(contents_) == digest_ && !weld::unpack(contents_).empty()) {
        return;
      }
    } catch (const UserError&) {  // The cause is the same.
    }
    throw UserError("{}, which has this engine's weights, has been overwritten since it was loaded", name_);
  }

 private:
  std::string name_;
  std::mutex mutex_;
  std::ifstream stream_;
  SharedBytes contents_;
  uint64_t digest_;
};

}  // namespace

const char* library_version() { return TENSORWELD_VERSION; }

size_t byte_count(const Port& port) {
  if (!is_constant(port.shape)) throw UserError("expected a fixed shape for '{}'", port.name);
  return byte_count(port.dtype, evaluate(port.shape, {}));
}

void EngineFile::add(SavedBuild build) {
  std::erase_if(builds,
                [&](const SavedBuild& old) { return old.backend == build.backend && old.target == build.target; });
  builds.push_back(std::move(build));
}

Interface EngineFile::caller_ports() const {
  Interface ports(signature, boundary);
  ports.hide_last_inputs(state.size());
  return ports;
}

std::vector<WeightData> EngineFile::weight_data() const {
  std::vector<WeightData> data;
  data.reserve(weights.size());
  for (const SharedBytes& weight : weights) data.push_back({weight.data(), false});
  return data;
}

void EngineFile::copy_weights(std::span<const WeightData> values, int device) {
  weights.assign(values.size(), {});
  parallel_for(std::ssize(values),
               [&](int64_t i) { weights[i] = copy_to_host(values[i], byte_count(signature.weights.at(i)), device); });
}

const EngineFile& EngineSource::checked() const {
  if (check_mapping) check_mapping();
  return file;
}

EngineSource read_engine_file(const std::filesystem::path& path) {
  const SharedBytes contents = map_file(path);
  try {
    EngineFile file = parse(weld::unpack(contents));
    return {std::move(file), [mapping = std::make_shared<Mapping>(path, contents)] { mapping->check(); }};
  } catch (const UserError& error) {
    throw UserError("cannot load {}: {}", to_utf8(path), error.what());
  }
}

void write_engine_file(const std::filesystem::path& path, EngineFile file) {
  file.writer = library_version();
  weld::write(path, weld::encode(file));
}

SharedBytes copy_to_host(const WeightData& data, size_t bytes, int device) {
  if (bytes == 0) return {};
  const std::shared_ptr<std::byte> copy = allocate_host_memory(bytes);
  if (data.on_gpu) {
    const cuda::ContextScope context(cuda::primary_context(device));
    const cuda::RelaxedCaptureScope relaxed;
    const auto stream = cuda::create(cuda::driver().create_stream, cuda::kStreamNonBlocking);
    cuda::driver().copy_to_host(copy.get(), cuda::address_of(data.data), bytes, stream.get());
    cuda::driver().synchronize_stream(stream.get());
  } else {
    std::memcpy(copy.get(), data.data, bytes);
  }
  return {{copy.get(), bytes}, copy};
}

}  // namespace tensorweld
