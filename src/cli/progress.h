#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace tensorweld::cli {

/// A bar on standard error, where that is a terminal and the work takes a while. It leaves nothing behind.
class Progress {
 public:
  explicit Progress(int stages);
  ~Progress();

  /// Begins the next stage.
  void begin(std::string what);

 private:
  void draw_until_done();

  const int stages_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::mutex mutex_;
  std::condition_variable wake_;
  int begun_ = 0;
  std::string what_;
  bool is_done_ = false;
  std::thread thread_;
};

}  // namespace tensorweld::cli
