// The memory of the tensors that pass between the segments of a call, on a GPU or in the host.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/cuda_device.h"
#include "runtime/driver.h"

namespace tensorweld {

/// What one call at a time uses. Equal calls get equal addresses, so the segments' CUDA graphs need no patching.
class Workspace {
 public:
  struct Block {
    void* data = nullptr;
    size_t size = 0;
    cuda::DeviceMemory on_gpu;
    std::unique_ptr<std::byte[]> in_host;
  };

  explicit Workspace(std::optional<int> gpu) : gpu_(gpu) {}

  /// At least `bytes`, which are the holder's for as long as it keeps the pointer.
  std::shared_ptr<const Block> take(size_t bytes);
  /// After the work that is queued on the call's stream.
  void copy(void* to, const void* from, size_t bytes) const;
  /// Waits for that work.
  void download(void* host, const void* from, size_t bytes) const;

 private:
  friend class WorkspacePool;

  std::optional<int> gpu_;
  std::vector<std::shared_ptr<Block>> blocks_;
  cuda::Stream stream_ = nullptr;
  cuda::Owned<cuda::Event> finished_;
  bool is_busy_ = false;
  bool is_captured_ = false;  ///< Then the caller's graph uses it for ever.
};

class WorkspacePool {
 public:
  explicit WorkspacePool(std::optional<int> gpu) : gpu_(gpu) {}
  WorkspacePool(const WorkspacePool&) = delete;
  WorkspacePool& operator=(const WorkspacePool&) = delete;
  ~WorkspacePool() { clear(); }

  /// Lends `call` a workspace that nothing else uses at the same time as the work that it queues on `stream`.
  void lend(void* stream, const std::function<void(Workspace&)>& call);
  /// Frees all memory. No call may be queued or running.
  void clear();
  /// Copies from the GPU, once all its streams have finished.
  void download_when_idle(void* host, const void* from, size_t bytes) const;

 private:
  Workspace& acquire(cuda::Stream stream, bool is_captured);

  std::optional<int> gpu_;
  std::mutex mutex_;
  std::list<Workspace> workspaces_;
};

}  // namespace tensorweld
