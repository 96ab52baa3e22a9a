// Puts a fusion's groups into kernels, and those in order.
#pragma once

#include "backend/cuda/steps.h"

namespace tensorweld::cuda {

/// One kernel's work: an anchor's group, or jobs.
struct Task {
  const Group* anchored = nullptr;
  std::vector<Job> jobs;
  /// As in Step. Of a task with several steps, only the first joins.
  bool joins_previous = false;
};

/// A job goes into an earlier kernel of jobs where it can, since a launch costs more than most jobs do. Where kernels
/// can overlap, tasks that do not need each other are brought together in waves.
class Schedule {
 public:
  Schedule(const PlanBuilder& plan, const Fusion& fusion);

  /// Adds a job to the task `earliest` or to a later one, and gives that task.
  size_t add(Job job, size_t earliest);
  const std::vector<Task>& tasks() const { return tasks_; }

 private:
  bool shares(const Job& job) const;
  void form_waves(const std::unordered_map<Value, size_t>& written_by);

  const PlanBuilder* plan_;
  std::unordered_map<std::string, int> shapes_;
  std::vector<Task> tasks_;
};

}  // namespace tensorweld::cuda
