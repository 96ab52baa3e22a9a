// Each function adds the step, or steps, of one family of kernels to a plan.
#pragma once

#include "backend/cuda/kernel_writer.h"

namespace tensorweld::cuda {

/// Makes the steps that follow skip what they can of the padding.
void add_live_rows(PlanBuilder& plan, const Padding& padding);
void add_matmul(PlanBuilder& plan, const Group& group);
void add_matvec(PlanBuilder& plan, const Group& group);
void add_plain_matmul(PlanBuilder& plan, const Group& group);
void add_attention(PlanBuilder& plan, const Group& group);
void add_scatter(PlanBuilder& plan, const Group& group, bool in_place);
void add_solo(PlanBuilder& plan, const Group& group);

/// Element-wise or reducing work that can share a kernel with other such work.
struct Job {
  Group group;
  /// If set, the job copies the root there, and the root itself need not be stored.
  std::optional<Buffer> copy_to;
  /// If set, the root is read from there and not from its own place.
  std::optional<Buffer> copy_from;
};

Job copy_job(Value value, Buffer destination);
/// Jobs of one kernel must agree on this.
int threads_of(const PlanBuilder& plan, const Job& job);
/// One kernel for jobs that do not depend on each other.
void add_jobs(PlanBuilder& plan, std::span<const Job> jobs);

/// Buffers that hold the values, densely. They are prepared at load, or else filled by a new step.
std::vector<Buffer> dense_buffers(PlanBuilder& plan, std::span<const Value> values);
inline Buffer dense_buffer(PlanBuilder& plan, Value value) { return dense_buffers(plan, {&value, 1})[0]; }

}  // namespace tensorweld::cuda
