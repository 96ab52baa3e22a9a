#include "engine/state.h"

#include <algorithm>

#include "engine/engine_file.h"

namespace tensorweld {

State::State(Device device, std::span<const SharedBytes> values) : device_(device) {
  for (const SharedBytes& value : values) {
    sizes_.push_back(value.size());
    addresses_.push_back(device.is_cuda() ? on_gpu_.emplace_back(device.index, value.size()).data()
                                          : on_host_.emplace_back(allocate_host_memory(value.size())).get());
  }
  write(values);
}

std::vector<SharedBytes> State::read() const {
  std::vector<SharedBytes> values;
  values.reserve(addresses_.size());
  for (size_t i = 0; i < addresses_.size(); ++i) {
    values.push_back(copy_to_host({addresses_[i], device_.is_cuda()}, sizes_[i], device_.index));
  }
  return values;
}

void State::write(std::span<const SharedBytes> values) {
  for (size_t i = 0; i < on_host_.size(); ++i) std::ranges::copy(values[i].view(), on_host_[i].get());
  for (size_t i = 0; i < on_gpu_.size(); ++i) on_gpu_[i].upload(values[i].data(), sizes_[i]);
}

}  // namespace tensorweld
