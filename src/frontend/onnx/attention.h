// What ONNX's attention operators share with ONNX Runtime's.
#pragma once

#include "frontend/onnx/call.h"

namespace tensorweld::from_onnx {

/// `[B, L, H * D]` to `[B, H, L, D]`
Value split_heads(const Call& c, Value x, const Size& heads);
Value merge_heads(Builder& b, Value x);
/// ops::rotary_embedding, for operands whose sizes may be written differently.
Value rotate(const Call& c, Value x, Value cosines, Value sines, bool interleaved);

struct Attention {
  Value queries, keys, values;  ///< As op::Attention takes them.
  double scale = 0;             ///< 0 stands for the usual one.
  bool causal = false;
  Value offset = nullptr;                         ///< Int64: the place of the first query among the keys, if not 0.
  int64_t window_before = -1, window_after = -1;  ///< How far a query sees, unless negative.
  double softcap = 0;
  Value sinks = nullptr;  ///< `[H]`: the score of a further key, whose value is 0.
  Value visible = nullptr, bias = nullptr;

  void restrict_to(const Call& c, Value allowed);
  void add_bias(const Call& c, Value term);
  /// `[B, H, L, E]`. `stages` gets the scores as they are at first, capped, masked, and as weights.
  Value compute(const Call& c, std::vector<Value>* stages = nullptr) const;
};

}  // namespace tensorweld::from_onnx
