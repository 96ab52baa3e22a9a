#include "runtime/workspace.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace tensorweld {

using cuda::address_of;
using cuda::driver;

static_assert(__STDCPP_DEFAULT_NEW_ALIGNMENT__ >= kTensorAlignment);

std::shared_ptr<const Workspace::Block> Workspace::take(size_t bytes) {
  constexpr size_t kSmallest = 256;
  std::shared_ptr<Block>* fitting = nullptr;
  std::shared_ptr<Block>* outgrown = nullptr;
  for (std::shared_ptr<Block>& block : blocks_) {
    if (block.use_count() > 1) continue;
    if (block->size >= bytes && (fitting == nullptr || block->size < (*fitting)->size)) fitting = &block;
    if (block->size < bytes && (outgrown == nullptr || block->size > (*outgrown)->size)) outgrown = &block;
  }
  if (fitting != nullptr) return *fitting;

  if (outgrown == nullptr || is_captured_) outgrown = &blocks_.emplace_back(std::make_shared<Block>());
  Block& block = **outgrown;
  // Growing means waiting, so sizes that creep upwards get room to spare.
  const size_t size = std::max({bytes, block.size + block.size / 2, kSmallest});
  if (gpu_ && block.size != 0) driver().synchronize_stream(stream_);
  block = {};
  if (gpu_) {
    block.on_gpu = cuda::DeviceMemory(*gpu_, size);
  } else {
    block.in_host.reset(new std::byte[size]);
  }
  block.data = gpu_ ? block.on_gpu.data() : block.in_host.get();
  block.size = size;
  return *outgrown;
}

void Workspace::copy(void* to, const void* from, size_t bytes) const {
  if (bytes == 0) return;
  if (gpu_) return driver().copy_on_device(address_of(to), address_of(from), bytes, stream_);
  std::memcpy(to, from, bytes);
}

void Workspace::download(void* host, const void* from, size_t bytes) const {
  if (!gpu_) return copy(host, from, bytes);
  if (is_captured_) {
    throw UserError("a call cannot be captured in a CUDA graph, since the model's sizes or branches depend on data");
  }
  driver().copy_to_host(host, address_of(from), bytes, stream_);
  driver().synchronize_stream(stream_);
}

void WorkspacePool::clear() {
  std::optional<cuda::ContextScope> context;
  if (gpu_) context.emplace(cuda::primary_context(*gpu_), std::nothrow);
  workspaces_.clear();
}

void WorkspacePool::download_when_idle(void* host, const void* from, size_t bytes) const {
  if (!gpu_) throw UserError("expected weights in host memory, got them on a GPU");
  const cuda::ContextScope context(cuda::primary_context(*gpu_));
  driver().synchronize_context();
  if (bytes != 0) driver().copy_to_host(host, address_of(from), bytes, nullptr);
  driver().synchronize_stream(nullptr);
}

void WorkspacePool::lend(void* stream, const std::function<void(Workspace&)>& call) {
  std::optional<cuda::ContextScope> context;
  auto* const queue = static_cast<cuda::Stream>(stream);
  cuda::CaptureStatus status = cuda::CaptureStatus::None;
  if (gpu_) context.emplace(cuda::primary_context(*gpu_));
  if (gpu_ && queue != nullptr) driver().get_capture_info(queue, &status, nullptr, nullptr, nullptr, nullptr);

  const auto give_back = [this](Workspace* held) {
    if (held->finished_) driver().record_event.unchecked(held->finished_.get(), held->stream_);
    const std::lock_guard lock(mutex_);
    held->is_busy_ = held->is_captured_;
  };
  const std::unique_ptr<Workspace, decltype(give_back)> lease(&acquire(queue, status != cuda::CaptureStatus::None),
                                                              give_back);
  if (lease->finished_) {
    driver().wait_for_event(queue, lease->finished_.get(), 0);
  } else if (gpu_ && !lease->is_captured_) {
    lease->finished_ = cuda::create(driver().create_event, cuda::kEventWithoutTiming);
  }
  call(*lease);
}

Workspace& WorkspacePool::acquire(cuda::Stream stream, bool is_captured) {
  // Up to this many streams have a workspace each, and need not wait for one another.
  constexpr size_t kMostStreams = 4;
  const std::lock_guard lock(mutex_);
  auto found =
      std::ranges::find_if(workspaces_, [&](const Workspace& w) { return !w.is_busy_ && w.stream_ == stream; });
  if (found == workspaces_.end() && workspaces_.size() >= kMostStreams) {
    found = std::ranges::find(workspaces_, false, &Workspace::is_busy_);
  }
  if (found == workspaces_.end() || is_captured) found = workspaces_.emplace(workspaces_.end(), gpu_);
  found->is_busy_ = true;
  found->is_captured_ = is_captured;
  found->stream_ = stream;
  return *found;
}

}  // namespace tensorweld
