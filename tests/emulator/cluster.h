#pragma once

#include <fmt/format.h>

#include <array>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "base/format.h"
#include "emulator/device/machine.h"
#include "emulator/fiber.h"
#include "runtime/driver_api.h"

namespace tensorweld::emulator {

constexpr int kWarp = 32;

/// Where a swizzle of so many bytes, or of none, moves an address of shared memory.
inline unsigned swizzled(unsigned address, unsigned swizzle) {
  return swizzle == 0 ? address : address ^ (address / 128 % (swizzle / 16) * 16);
}

struct KernelLaunch {
  const HostKernel* kernel;
  cuda::LaunchGeometry geometry;
  unsigned cluster = 1;
  bool dependent = false;
  std::vector<unsigned long long> arguments;
};

/// What one instruction takes of a matrix's row or column: 32 bytes along the depth.
using Line = std::array<uint16_t, 16>;

/// Runs the clusters of a launch one after another, with a fiber for each thread. A thread runs until it must wait,
/// and a warp goes as far as it can before another gets a turn, which is the order that exposes a missing barrier.
///
/// Whatever is asynchronous on a GPU takes effect only when it is waited for. A kernel's error is thrown as UserError.
class Cluster final : public Machine {
 public:
  explicit Cluster(KernelLaunch launch);

  /// Runs the first cluster up to its wait for the kernel before, which has yet to run.
  void start_early();
  void run_to_end();

  [[noreturn]] void fail_misaligned(const char* file, unsigned line, const void* address, int alignment) override;
  void sync_block() override;
  void sync_warp() override;
  unsigned shuffle(unsigned bits, int lane) override;
  bool any_in_warp(bool condition) override;
  void wait_for_dependencies() override;
  void cluster_arrive() override;
  void cluster_wait() override;

  // In shared_memory.cpp
  unsigned shared_address(const void* pointer) override;
  unsigned address_in_block(unsigned address, int rank) override;
  void copy_async(unsigned address, const void* source, bool valid) override;
  void commit_copies() override;
  void wait_for_copies(int pending) override;
  void barrier_init(unsigned barrier, int arrivals) override;
  void barrier_arrive(unsigned barrier, int expected_bytes) override;
  void barrier_wait(unsigned barrier, int parity) override;
  void transfer(unsigned address, const void* source, int bytes, unsigned barrier) override;
  void copy_tensor(unsigned address, const TensorDescription& tensor, const int* corner, const int* shift,
                   unsigned barrier) override;

  // In tensor_cores.cpp
  void load_matrices(unsigned* matrices, unsigned address, bool transposed) override;
  void mma(Element element, void* d, const unsigned* a, unsigned b0, unsigned b1) override;
  void wgmma_begin() override;
  void wgmma(Element element, int columns, bool transposed, void* d, const unsigned* a, unsigned long long a_descriptor,
             unsigned long long b, bool add) override;
  void wgmma_commit() override;
  void wgmma_wait(int pending) override;

 private:
  using Cell = std::array<char, 16>;
  struct Thread;
  using Waiters = std::vector<Thread*>;
  using Operands = std::array<void*, kWarp>;
  using WarpInstruction = void (*)(Cluster& cluster, const Operands& operands);
  enum class Lanes : uint8_t { Alive, All };

  /// A wgmma that has not been waited for.
  struct Product {
    int group;
    Element element;
    bool add;
    std::array<void*, kWarp> destinations;
    std::vector<float> values;                        ///< 16 rows.
    std::vector<std::pair<const char*, Cell>> cells;  ///< What it read, which must stay as it is.
  };
  struct Warp {
    int alive = 0;
    const char* instruction = nullptr;  ///< That some lanes have reached.
    Lanes lanes = Lanes::Alive;
    Operands operands{};
    WarpInstruction execute = nullptr;
    Waiters waiters;
    bool wgmma_fenced = false;
    int product_groups = 0;
    std::deque<Product> products;
  };
  struct Transfer {
    char* destination;
    std::vector<char> bytes;
  };
  struct Barrier {
    int arrivals, missing_arrivals;
    int missing_bytes = 0, phase = 0;
    std::vector<Transfer> transfers;
    Waiters waiters;
  };
  struct Block {
    explicit Block(size_t shared_bytes) : shared(shared_bytes, 1024) {}

    GuardedMemory shared;
    int alive = 0;
    bool waited_for_dependencies = false;
    Waiters waiters;
    std::map<const char*, Barrier> barriers;
  };
  struct Copy {
    int group;
    char* destination;
    Cell bytes;
  };
  struct Thread {
    int index, rank;
    Block* block;
    Warp* warp;
    Fiber::Pointer fiber;
    const char* waits_in = nullptr;
    int cluster_arrivals = 0, cluster_waits = 0, copy_groups = 0;
    std::vector<Copy> copies;
  };

  static void on_segmentation_fault(const void* address);
  void begin_cluster();
  void run_ready_threads();
  void end_thread(Thread& ended);
  void end_cluster();
  std::string place_of(const Thread& which) const;

  /// Ends the launch. It may only be called on a fiber.
  template <class... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
    fail_with(formatted(format, std::forward<Args>(args)...));
  }
  [[noreturn]] void fail_with(const std::string& message);

  void wait(Waiters& waiters, const char* instruction);
  void wake(Waiters& waiters);
  /// Once all of the warp's lanes have come, one calls `execute`. A lane that has exited has a null operand.
  void with_warp(const char* instruction, Lanes lanes, void* operand, WarpInstruction execute);
  void execute_warp_instruction(Warp& warp);
  void complete_cluster_barrier();

  Block& block_at(unsigned address);
  char* resolve(unsigned address, int bytes, int alignment);
  /// The same, for instructions that can reach only the thread's own block.
  char* resolve_own(unsigned address, int bytes, int alignment);
  Barrier& barrier_at(unsigned address);
  void advance(Barrier& barrier, bool land_transfers);
  /// Reads `count` rows or columns of a wgmma's operand, from `first` on.
  void read_matrix(Product& product, uint64_t descriptor, bool transposed, int first, int count, Line* lines);
  void start_product(const Operands& operands);
  void finish_products(int pending);

  KernelLaunch launch_;
  std::deque<Block> blocks_;
  std::vector<Warp> warps_;
  std::vector<Thread> threads_;

  int64_t next_block_ = 0;
  int first_block_x_ = 0;
  bool cluster_begun_ = false;
  bool dependencies_done_ = true;
  std::deque<Thread*> ready_;
  Thread* current_ = nullptr;
  Waiters dependency_waiters_, cluster_waiters_;
  int cluster_phase_ = 0, cluster_missing_ = 0, alive_ = 0;
  std::string error_;
};

}  // namespace tensorweld::emulator
