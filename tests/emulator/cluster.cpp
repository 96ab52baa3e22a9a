// Scheduling, and the instructions that only synchronise.
#include "emulator/cluster.h"

#include <algorithm>
#include <csignal>
#include <cstring>

#include "base/error.h"

namespace tensorweld::emulator {
namespace {

thread_local Cluster* running_cluster = nullptr;

/// Turns a kernel's stray access into an error, for as long as it lives.
class SegmentationFaultScope {
 public:
  explicit SegmentationFaultScope(void (*report)(const void*)) {
    report_ = report;
    struct sigaction action {};
    action.sa_flags = SA_SIGINFO | SA_NODEFER;  // The handler leaves by switching fibers, which unblocks no signal.
    action.sa_sigaction = [](int, siginfo_t* info, void*) {
      if (running_cluster != nullptr) report_(info->si_addr);
      sigaction(SIGSEGV, &previous_, nullptr);
    };
    sigaction(SIGSEGV, &action, &previous_);
  }
  SegmentationFaultScope(const SegmentationFaultScope&) = delete;
  SegmentationFaultScope& operator=(const SegmentationFaultScope&) = delete;
  ~SegmentationFaultScope() { sigaction(SIGSEGV, &previous_, nullptr); }

 private:
  static inline void (*report_)(const void*);
  static inline struct sigaction previous_;
};

}  // namespace

Cluster::Cluster(KernelLaunch launch) : launch_(std::move(launch)) {
  const auto threads = static_cast<int>(launch_.geometry.block[0]);
  const int warps = (threads + kWarp - 1) / kWarp;
  warps_.resize(size_t{launch_.cluster} * warps);
  for (int rank = 0; rank < static_cast<int>(launch_.cluster); ++rank) {
    Block& own = blocks_.emplace_back(launch_.geometry.shared_bytes);
    for (int index = 0; index < threads; ++index) {
      threads_.push_back({index, rank, &own, &warps_[rank * warps + index / kWarp]});
    }
  }
}

void Cluster::start_early() {
  const SegmentationFaultScope faults(on_segmentation_fault);
  dependencies_done_ = false;
  begin_cluster();
  run_ready_threads();
}

void Cluster::run_to_end() {
  const SegmentationFaultScope faults(on_segmentation_fault);
  dependencies_done_ = true;
  wake(dependency_waiters_);
  const auto [x, y, z] = launch_.geometry.grid;
  while (cluster_begun_ || next_block_ < int64_t{x} * y * z) {
    if (!cluster_begun_) begin_cluster();
    run_ready_threads();
    end_cluster();
  }
}

void Cluster::begin_cluster() {
  const auto [x, y, z] = launch_.geometry.grid;
  first_block_x_ = static_cast<int>(next_block_ % x);
  block[1] = static_cast<int>(next_block_ / x % y);
  block[2] = static_cast<int>(next_block_ / x / y);
  next_block_ += launch_.cluster;
  cluster_begun_ = true;

  for (Block& each : blocks_) {
    each.shared.poison();
    each.barriers.clear();
    each.waited_for_dependencies = false;
  }
  for (Warp& warp : warps_) warp.wgmma_fenced = false;
  for (Thread& each : threads_) {
    each.cluster_arrivals = each.cluster_waits = 0;
    each.copies.clear();
    ++each.warp->alive;
    ++each.block->alive;
    ready_.push_back(&each);
  }
  cluster_phase_ = 0;
  cluster_missing_ = alive_ = static_cast<int>(threads_.size());
}

void Cluster::run_ready_threads() {
  const auto body = [](void* self) {
    auto& cluster = *static_cast<Cluster*>(self);
    cluster.launch_.kernel->run(cluster.launch_.arguments.data());
    cluster.end_thread(*cluster.current_);
  };
  *launch_.kernel->machine = this;
  while (!ready_.empty()) {
    current_ = ready_.front();
    ready_.pop_front();
    thread = current_->index;
    block[0] = first_block_x_ + current_->rank;
    shared_memory = current_->block->shared.data();
    if (!current_->fiber) current_->fiber = Fiber::make(body, this);
    running_cluster = this;
    if (current_->fiber->resume()) current_->fiber.reset();
    running_cluster = nullptr;
    if (!error_.empty()) throw UserError("{}: {}", place_of(*current_), error_);
  }
}

// A thread that has exited counts as having arrived at every barrier.
void Cluster::end_thread(Thread& ended) {
  Warp& warp = *ended.warp;
  Block& own = *ended.block;
  if (--warp.alive > 0 && std::ssize(warp.waiters) == warp.alive) execute_warp_instruction(warp);
  if (!warp.products.empty()) fail("it exits without waiting for a wgmma");
  if (std::ssize(own.waiters) == --own.alive) wake(own.waiters);
  --alive_;
  if (ended.cluster_arrivals == cluster_phase_ && --cluster_missing_ == 0) complete_cluster_barrier();
  if (own.alive > 0) return;

  const bool is_first = next_block_ == launch_.cluster && &own == &blocks_.front();
  if (launch_.dependent && is_first && !own.waited_for_dependencies) fail("it never waits for the kernel before");
  if (!own.shared.slack_is_poisoned()) fail("its block wrote beyond its {} bytes of shared memory", own.shared.size());
  for (const auto& [place, barrier] : own.barriers) {
    if (!barrier.transfers.empty()) fail("its block exits while copies into its shared memory are in flight");
  }
}

void Cluster::end_cluster() {
  cluster_begun_ = false;
  if (alive_ == 0) return;
  std::map<std::string_view, std::pair<const Thread*, int>> stuck;
  for (const Thread& each : threads_) {
    if (each.fiber) ++stuck.try_emplace(each.waits_in, &each, 0).first->second.second;
  }
  std::string message = "deadlock";
  for (const auto& [instruction, who] : stuck) {
    message += formatted("; {} threads wait in {}, such as {}", who.second, instruction, place_of(*who.first));
  }
  throw UserError("{}", message);
}

std::string Cluster::place_of(const Thread& which) const {
  return formatted("{}, block ({}, {}, {}), thread {}", launch_.kernel->name, first_block_x_ + which.rank, block[1],
                   block[2], which.index);
}

void Cluster::fail_with(const std::string& message) {
  error_ = message;
  while (true) Fiber::suspend();
}

void Cluster::fail_misaligned(const char* file, unsigned line, const void* address, int alignment) {
  fail("{}:{}: address {} is not aligned to {} bytes", file, line, address, alignment);
}

void Cluster::on_segmentation_fault(const void* address) {
  Cluster& cluster = *running_cluster;
  const GuardedMemory& shared = cluster.current_->block->shared;
  if (const auto offset =
          static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(shared.data()));
      offset >= 0 && offset < static_cast<int64_t>(shared.size()) + (32 << 10)) {
    cluster.fail("illegal access at byte {} of {} bytes of shared memory", offset, shared.size());
  }
  std::string arguments;
  for (const auto argument : cluster.launch_.arguments) arguments += formatted(" {:#x}", argument);
  cluster.fail("illegal access at {}; the arguments are{}", address, arguments);
}

void Cluster::wait(Waiters& waiters, const char* instruction) {
  current_->waits_in = instruction;
  waiters.push_back(current_);
  Fiber::suspend();
}

void Cluster::wake(Waiters& waiters) {
  ready_.insert(ready_.end(), waiters.begin(), waiters.end());
  waiters.clear();
}

void Cluster::with_warp(const char* instruction, Lanes lanes, void* operand, WarpInstruction execute) {
  Warp& warp = *current_->warp;
  if (!warp.waiters.empty() && warp.execute != execute) {
    fail("it executes {} while other lanes of its warp execute {}", instruction, warp.instruction);
  }
  warp.instruction = instruction;
  warp.lanes = lanes;
  warp.execute = execute;
  warp.operands[thread % kWarp] = operand;
  if (std::ssize(warp.waiters) + 1 < warp.alive) {
    wait(warp.waiters, instruction);
  } else {
    execute_warp_instruction(warp);
  }
}

void Cluster::execute_warp_instruction(Warp& warp) {
  if (warp.lanes == Lanes::All && warp.alive < kWarp) fail("only {} lanes execute {}", warp.alive, warp.instruction);
  warp.execute(*this, warp.operands);
  warp.operands.fill(nullptr);
  for (; !warp.waiters.empty(); warp.waiters.pop_back()) ready_.push_front(warp.waiters.back());
}

void Cluster::sync_block() {
  Block& own = *current_->block;
  if (std::ssize(own.waiters) + 1 < own.alive) {
    wait(own.waiters, "sync_block");
  } else {
    wake(own.waiters);
  }
}

void Cluster::sync_warp() {
  with_warp("sync_warp", Lanes::Alive, nullptr, [](Cluster&, const Operands&) {});
}

unsigned Cluster::shuffle(unsigned bits, int lane) {
  struct Operand {
    unsigned bits;
    int lane;
    unsigned result;
  } own{bits, lane & (kWarp - 1), 0};
  with_warp("shuffle", Lanes::Alive, &own, [](Cluster&, const Operands& operands) {
    for (void* each : operands) {
      if (auto* operand = static_cast<Operand*>(each)) {
        const auto* source = static_cast<const Operand*>(operands[operand->lane]);
        operand->result = source != nullptr ? source->bits : ~0U;
      }
    }
  });
  return own.result;
}

bool Cluster::any_in_warp(bool condition) {
  with_warp("any_in_warp", Lanes::Alive, &condition, [](Cluster&, const Operands& operands) {
    const bool any = std::ranges::any_of(operands, [](void* each) { return each && *static_cast<bool*>(each); });
    for (void* each : operands) {
      if (each != nullptr) *static_cast<bool*>(each) = any;
    }
  });
  return condition;
}

void Cluster::wait_for_dependencies() {
  current_->block->waited_for_dependencies = true;
  if (!dependencies_done_) wait(dependency_waiters_, "wait_for_dependencies");
}

void Cluster::cluster_arrive() {
  if (current_->cluster_arrivals++ != current_->cluster_waits) fail("cluster_arrive twice without cluster_wait");
  if (--cluster_missing_ == 0) complete_cluster_barrier();
}

void Cluster::cluster_wait() {
  if (++current_->cluster_waits != current_->cluster_arrivals) fail("cluster_wait without cluster_arrive");
  if (cluster_phase_ < current_->cluster_waits) wait(cluster_waiters_, "cluster_wait");
}

void Cluster::complete_cluster_barrier() {
  ++cluster_phase_;
  cluster_missing_ = alive_;
  wake(cluster_waiters_);
}

}  // namespace tensorweld::emulator
