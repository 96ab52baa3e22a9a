#include "compiler/choice.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <exception>

#include "base/cache.h"
#include "base/error.h"
#include "base/log.h"
#include "compiler/backends.h"
#include "compiler/trial.h"
#include "ir/printer.h"
#include "runtime/cuda_device.h"

namespace tensorweld {
namespace {

constexpr std::string_view kWinners = "winners";

std::string first_line(std::string_view text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  return std::string(line.substr(0, line.rfind(". Tried:")));
}

/// The graph's structure, the sizes that it is tuned for and the device decide which back end is fastest.
CacheKey race_key(const Graph& graph, Device device) {
  CacheKey key = CacheKey().add(to_string(graph)).add(device.is_cuda() ? cuda::device_name(device.index) : "cpu");
  for (const auto& [name, input] : graph.inputs()) key.add(std::to_string(input->elements().typical()));
  return key;
}

/// Tries the back ends of one device, and keeps why each failed.
class Attempts {
 public:
  Attempts(const Placement& placement, const BackendBuilder& build) : placement_(placement), build_(build) {}

  std::optional<Built> attempt(const std::string& backend) {
    const Placement exact{backend, placement_.device, placement_.reason};
    try {
      return Built{exact, build_(exact)};
    } catch (const Error& error) {
      log_info("the {} back end is passed over: {}", backend, error.what());
      notes.push_back(formatted("{} is passed over: {}", backend, first_line(error.what())));
      if (is_own_backend(backend)) {
        own_error = std::current_exception();
        own_cause = error.what();
      }
      return std::nullopt;
    }
  }

  Built explained(Built built) const {
    for (const std::string& note : notes) built.placement.reason += "; " + note;
    return built;
  }

  std::vector<std::string> notes;
  /// Our own back end's, which speaks of the model's own operators.
  std::exception_ptr own_error;
  std::string own_cause;

 private:
  const Placement& placement_;
  const BackendBuilder& build_;
};

std::optional<Built> first_that_builds(const Graph& graph, Device device, Attempts& attempts) {
  std::vector<std::string> backends = backends_for(device, /*all=*/false);
  if (const std::optional<std::string> winner = Cache().find_text(kWinners, race_key(graph, device));
      winner && std::ranges::count(backends_for(device, /*all=*/true), *winner) != 0) {
    if (std::optional<Built> built = attempts.attempt(*winner)) {
      attempts.notes.push_back(formatted("{} was the fastest when they were timed", *winner));
      return built;
    }
    std::erase(backends, *winner);
  }
  for (const std::string& backend : backends) {
    std::optional<Built> built = attempts.attempt(backend);
    if (!built) continue;
    if (attempts.own_error) log_warning("{} runs this model, since {}", backend, attempts.own_cause);
    return built;
  }
  return std::nullopt;
}

std::optional<Built> fastest(const Graph& graph, Device device, Attempts& attempts) {
  std::vector<std::string> backends = backends_for(device, /*all=*/true);
  // The first is the one that the others must agree with.
  std::ranges::stable_partition(backends, is_own_backend);
  Trial trial(graph, device);
  std::optional<Built> best;
  double best_time = 0;
  std::vector<std::string> times;
  for (const std::string& backend : backends) {
    std::optional<Built> built = attempts.attempt(backend);
    if (!built) continue;
    try {
      const double time = trial.microseconds(*built->executable);
      times.push_back(formatted("{} {:.1f} us", backend, time));
      if (best && time >= best_time) continue;
      best = std::move(built);
      best_time = time;
    } catch (const Error& error) {
      attempts.notes.push_back(formatted("{} is not timed: {}", backend, first_line(error.what())));
      // Without the first one's results, nothing can be checked.
      if (!best) return built;
    }
  }
  if (!best) return std::nullopt;
  attempts.notes.insert(attempts.notes.begin(), formatted("it is the fastest of {}", fmt::join(times, ", ")));
  Cache().store_text(kWinners, race_key(graph, device), best->placement.backend);
  return best;
}

}  // namespace

Built build_chosen(const Graph& graph, const Placement& placement, const BackendBuilder& build) {
  if (placement.policy == Placement::Policy::Named) return {placement, build(placement)};
  Attempts attempts(placement, build);
  std::optional<Built> built =
      (placement.policy == Placement::Policy::Auto ? first_that_builds : fastest)(graph, placement.device, attempts);
  if (built) return attempts.explained(std::move(*built));
  if (!placement.may_leave_gpu) std::rethrow_exception(attempts.own_error);
  return build_chosen(graph, leave_gpu(placement, attempts.own_cause), build);
}

}  // namespace tensorweld
