#include "backend/cuda/schedule.h"

#include <algorithm>
#include <set>

namespace tensorweld::cuda {
namespace {

constexpr size_t kMostJobs = 8;

// Putting a task off keeps its operands in memory for longer, and a wave needs the tensors of all its tasks at once.
// These limits keep what that adds to the arena small. Larger tasks would also gain little from overlapping.
constexpr size_t kLongestDelay = 6;
constexpr size_t kWidestWave = 8;
constexpr int64_t kMostAddedBytes = 24 << 20;

/// About as many products take the time of one byte.
constexpr int64_t kProductsPerByte = 128;

std::vector<const Group*> groups_of(const Task& task) {
  if (task.anchored != nullptr) return {task.anchored};
  std::vector<const Group*> groups;
  for (const Job& job : task.jobs) groups.push_back(&job.group);
  return groups;
}

/// Of the temporaries that it reads and writes.
int64_t touched_bytes(const PlanBuilder& plan, const Task& task) {
  std::set<Value> values;
  for (const Group* group : groups_of(task)) {
    values.insert(group->root);
    values.insert(group->operands.begin(), group->operands.end());
  }
  int64_t bytes = 0;
  for (Value value : values) bytes += plan.typical(bytes_of(value));
  return bytes;
}

int64_t work_of(const PlanBuilder& plan, const Task& task) {
  Value anchor = task.anchored != nullptr ? task.anchored->anchor : nullptr;
  const bool multiplies = anchor != nullptr && anchor->is<op::MatMul>();
  return touched_bytes(plan, task) +
         (multiplies ? plan.typical(anchor->elements()) / kProductsPerByte * plan.typical(anchor->inputs[0]->dim(-1))
                     : 0);
}

struct Wave {
  std::vector<size_t> tasks;
  int64_t bytes = 0;

  bool has_room_for(int64_t more) const {
    return tasks.size() < kWidestWave && std::min(bytes, more) <= kMostAddedBytes;
  }
};

}  // namespace

Schedule::Schedule(const PlanBuilder& plan, const Fusion& fusion) : plan_(&plan) {
  for (const Group& group : fusion.groups) ++shapes_[to_string(group.root->shape)];
  std::unordered_map<Value, size_t> written_by;
  for (const Group& group : fusion.groups) {
    size_t task = tasks_.size();
    if (group.anchor != nullptr) {
      tasks_.push_back({&group});
    } else {
      size_t earliest = 0;
      for (Value operand : group.operands) earliest = std::max(earliest, written_by.at(operand) + 1);
      task = add({group}, earliest);
    }
    written_by[group.root] = task;
    if (group.side_result != nullptr) written_by[group.side_result] = task;
  }
  if (plan.phase() == Phase::Call && plan.target().capability >= 90) form_waves(written_by);
}

size_t Schedule::add(Job job, size_t earliest) {
  for (size_t task = tasks_.size(); shares(job) && task-- > earliest;) {
    std::vector<Job>& jobs = tasks_[task].jobs;
    if (jobs.empty() || jobs.size() == kMostJobs || !shares(jobs[0]) ||
        threads_of(*plan_, jobs[0]) != threads_of(*plan_, job)) {
      continue;
    }
    jobs.push_back(std::move(job));
    return task;
  }
  tasks_.push_back({nullptr, {std::move(job)}});
  return tasks_.size() - 1;
}

/// Loading has time for launches, but not for compiling. A job that has its like elsewhere is compiled once if alone.
bool Schedule::shares(const Job& job) const {
  if (plan_->phase() == Phase::Call) return true;
  const auto found = shapes_.find(to_string(job.group.root->shape));
  return job.group.root->rank() > 1 && found != shapes_.end() && found->second <= 2;
}

/// From the last task to the first, each is put off as far as its readers allow. That leaves the waves before it to the
/// tasks that it needs, so a chain of small kernels hides behind a chain of large ones.
void Schedule::form_waves(const std::unordered_map<Value, size_t>& written_by) {
  std::vector<Wave> waves;                    // The last is first.
  std::vector<size_t> limits(tasks_.size());  // For each task, the first of `waves` that comes before all its readers.
  for (size_t task = tasks_.size(); task-- > 0;) {
    const int64_t bytes = touched_bytes(*plan_, tasks_[task]);
    size_t place = waves.size();
    while (place > limits[task] && waves.size() - place < kLongestDelay && waves[place - 1].has_room_for(bytes)) {
      --place;
    }
    if (place == waves.size()) waves.emplace_back();
    waves[place].tasks.push_back(task);
    waves[place].bytes += bytes;
    for (const Group* group : groups_of(tasks_[task])) {
      for (Value operand : group->operands) {
        size_t& limit = limits[written_by.at(operand)];
        limit = std::max(limit, place + 1);
      }
    }
  }

  std::vector<Task> ordered;
  for (auto wave = waves.rbegin(); wave != waves.rend(); ++wave) {
    // Only a wave's first kernel fetches its weights while the wave before runs, so that is the longest.
    std::ranges::sort(wave->tasks, {}, [&](size_t task) { return std::pair(-work_of(*plan_, tasks_[task]), task); });
    for (const size_t task : wave->tasks) {
      ordered.emplace_back(std::move(tasks_[task])).joins_previous = task != wave->tasks.front();
    }
  }
  tasks_ = std::move(ordered);
}

}  // namespace tensorweld::cuda
