#include "cli/progress.h"

#include <algorithm>

#include "base/format.h"
#include "base/terminal.h"

namespace tensorweld::cli {

Progress::Progress(int stages) : stages_(stages) {
  if (is_terminal(stderr)) thread_ = std::thread(&Progress::draw_until_done, this);
}

Progress::~Progress() {
  {
    const std::lock_guard lock(mutex_);
    is_done_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Progress::begin(std::string what) {
  const std::lock_guard lock(mutex_);
  what_ = std::move(what);
  begun_ = std::min(begun_ + 1, stages_);
}

void Progress::draw_until_done() {
  constexpr int kWidth = 24;
  constexpr std::chrono::milliseconds kPeriod(200);
  size_t longest = 0;
  std::unique_lock lock(mutex_);
  while (!wake_.wait_for(lock, kPeriod, [&] { return is_done_; })) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    const std::string bar = std::string(kWidth * std::max(begun_ - 1, 0) / stages_, '=') + '>';
    const std::string line =
        formatted("[{:{}}] {}/{} {} ({:.1f} s)", bar, kWidth, begun_, stages_, what_, elapsed.count());
    longest = std::max(longest, line.size());
    std::fputs(formatted("\r{:{}}", line, longest).c_str(), stderr);
  }
  if (longest > 0) std::fputs(formatted("\r{:{}}\r", "", longest).c_str(), stderr);
}

}  // namespace tensorweld::cli
