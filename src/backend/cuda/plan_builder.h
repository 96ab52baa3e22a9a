// Gathers a plan: the buffer of each stored value, and the steps.
#pragma once

#include <unordered_map>

#include "backend/cuda/candidates.h"
#include "backend/cuda/choices.h"
#include "backend/cuda/fusion.h"
#include "backend/cuda/matmul_tiling.h"
#include "backend/cuda/padding.h"
#include "backend/cuda/variants.h"

namespace tensorweld::cuda {

/// Where a value is.
struct Storage {
  Buffer buffer;
  /// No step so far has written it, so a kernel may read it before it waits for the one before.
  bool is_early = false;
  /// If not 0, the value is Moments, and each row has this many pairs of a mean and a variance.
  int parts = 0;
};

/// What live_rows.cuh writes.
struct LiveRows {
  const Padding* padding;
  Buffer extents, groups;
};

/// What mask_bits.cuh writes.
struct PackedMask {
  Buffer bits, spans;
};

/// What the two plans of a program share.
class ProgramBuilder {
 public:
  ProgramBuilder(Graph& graph, const Target& target, Choices& choices);

  Graph& graph() const { return *graph_; }
  Program& program() { return program_; }
  Choices& choices() const { return *choices_; }
  /// The buffer of an input, a weight or a constant, or else of a value that the preparation plan must write.
  Buffer given(Value value);
  /// The values that the preparation plan must write, and where.
  const std::vector<std::pair<Value, Buffer>>& prepared() const { return prepared_; }
  /// Then each call reads the weights from memory again, and they had better not push all else out of L2.
  bool weights_outgrow_l2() const { return weights_outgrow_l2_; }
  /// The code with which a kernel raises this error.
  int fault(const std::string& message);
  /// Equal sources share one kernel.
  int add_kernel(Kernel kernel);

  /// What the variants so far have made of a matmul.
  struct Precedent {
    WeightLayout layout;
    std::vector<std::string> tilings;
  };
  std::unordered_map<Value, Precedent> precedents;

 private:
  Graph* graph_;
  Choices* choices_;
  Program program_;
  bool weights_outgrow_l2_;
  std::unordered_map<Value, Buffer> given_;
  std::vector<std::pair<Value, Buffer>> prepared_;
  std::unordered_map<std::string, int> kernels_;
};

class PlanBuilder {
 public:
  PlanBuilder(ProgramBuilder& program, Phase phase, const Fusion& fusion, Variant variant)
      : program_(&program), phase_(phase), fusion_(&fusion), variant_(std::move(variant)) {}

  ProgramBuilder& program() const { return *program_; }
  const Target& target() const { return program_->program().target; }
  Phase phase() const { return phase_; }
  Plan& plan() const { return phase_ == Phase::Call ? program_->program().call : program_->program().preparation; }

  const Variant& variant() const { return variant_; }
  /// The value that tilings are chosen for.
  int64_t typical(const Size& size) const { return cuda::typical(size, variant_.sizes); }
  /// Only steps that run for the example's sizes can be measured.
  template <class Tiling>
  Tiling choose(std::string problem, std::vector<Tiling> candidates, const Size& serves = 1) const {
    if ((variant_.serves * serves).typical() == 0) return fastest(std::move(candidates));
    return program_->choices().choose(std::move(problem), std::move(candidates), plan().steps.size());
  }

  /// Any other value is computed where it is needed.
  bool is_in_memory(Value value) const { return fusion_->stored.contains(value) || is_given(value, phase_); }
  std::optional<StridedView> view_in_memory(Value value, const Shape& shape) const;
  /// Of a value in memory. One that has no buffer yet gets a temporary one.
  const Storage& storage(Value value);
  bool has_storage(Value value) const { return storages_.contains(value); }
  void assign(Value value, Storage storage) { storages_.insert_or_assign(value, storage); }
  Buffer temporary(const Size& bytes) const;

  void add_step(Step step);
  /// Of a block of the steps that are still resident when the next one starts.
  int shared_bytes_before() const;

  bool last_step_ran_backward = false;
  bool next_step_joins = false;
  std::optional<LiveRows> live_rows;
  std::unordered_map<std::string, PackedMask> packed_masks;

 private:
  ProgramBuilder* program_;
  Phase phase_;
  const Fusion* fusion_;
  Variant variant_;
  std::unordered_map<Value, Storage> storages_;
};

/// A view of rank 3 or 4 whose lines are aligned, for the copy engine, which sees its lines as units of two bytes.
/// The box is left to the caller.
TensorMap tensor_map_of(PlanBuilder& plan, const StridedView& view, const Shape& shape);

inline Size bytes_of(Value value) { return value->elements() * byte_size(value->dtype); }

}  // namespace tensorweld::cuda
