#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <span>

#include "emulator/cluster.h"

namespace tensorweld::emulator {

/// The work of a stream. Nothing runs until something waits for it, so a missing wait shows.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  /// The moment at which some of a queue's work has been done.
  struct Mark {
    std::shared_ptr<Queue> queue;
    uint64_t count = 0;

    void reach() const;
  };

  void push(std::function<void()> action) { items_.push_back({.action = std::move(action)}); }
  void push(KernelLaunch launch) { items_.push_back({.launch = std::move(launch)}); }
  Mark end() { return {shared_from_this(), done_ + items_.size()}; }

  /// Lets the queues take turns until all are empty, which mixes up work that nothing keeps in order.
  static void finish_together(std::span<const std::shared_ptr<Queue>> queues);
  bool empty() const { return items_.empty(); }

 private:
  struct Item {
    std::function<void()> action;
    KernelLaunch launch{};
    std::unique_ptr<Cluster> started;
  };

  void step();

  std::deque<Item> items_;
  uint64_t done_ = 0;
};

}  // namespace tensorweld::emulator
