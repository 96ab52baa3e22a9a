// How attention on the tensor cores is cut up. attention.cuh explains the terms.
#pragma once

#include <string>
#include <vector>

#include "runtime/plan.h"

namespace tensorweld::cuda {

struct AttentionProblem {
  int64_t heads, queries, keys;
  int key_size, value_size, mask_registers;  // The last is for 16 scores.
  bool mask_is_packed;
  /// Whether the queries see different numbers of keys, as under a causal mask.
  bool is_uneven;
  /// Whether it keeps to the live rows of a padded batch.
  bool is_padded;

  std::string to_string() const;
};

struct AttentionTiling {
  int query_groups, key_groups, keys, cluster;
  bool is_persistent;
  int stages, inbox_offset, barrier_offset, shared_bytes, threads, resident_blocks;
  /// If not 0, the registers of a thread that attends, of which the feeding warpgroup gives up its share.
  int group_registers;
  double cycles;

  std::string to_string() const;
};

constexpr int kFeedRegisters = 32;

/// The values in a line of a head's last panel. attention_feed.cuh lays them out.
int last_panel_width(int size);

std::vector<AttentionTiling> attention_tilings(const AttentionProblem& problem, const Target& target);

}  // namespace tensorweld::cuda
