#include "emulator/queue.h"

#include <algorithm>

namespace tensorweld::emulator {

void Queue::Mark::reach() const {
  while (queue && queue->done_ < count) queue->step();
}

void Queue::finish_together(std::span<const std::shared_ptr<Queue>> queues) {
  while (!std::ranges::all_of(queues, &Queue::empty)) {
    for (const auto& queue : queues) {
      if (!queue->empty()) queue->step();
    }
  }
}

void Queue::step() {
  Item item = std::move(items_.front());
  items_.pop_front();
  try {
    if (item.action) {
      item.action();
    } else {
      // What a dependent kernel does before its wait happens before any of this one's work.
      if (!items_.empty() && items_.front().launch.dependent) {
        items_.front().started = std::make_unique<Cluster>(items_.front().launch);
        items_.front().started->start_early();
      }
      if (!item.started) item.started = std::make_unique<Cluster>(std::move(item.launch));
      item.started->run_to_end();
    }
  } catch (...) {
    // A GPU would stay broken. We drop the rest of the stream, so that later tests can run.
    done_ += 1 + items_.size();
    items_.clear();
    throw;
  }
  ++done_;
}

}  // namespace tensorweld::emulator
