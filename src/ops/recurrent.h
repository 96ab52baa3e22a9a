// Recurrent networks.
#pragma once

#include "ops/builder.h"

namespace tensorweld::ops {

using Activation = std::function<Value(Builder&, Value)>;

/// A cell's parameters, for `H` hidden features. The biases and the peephole may be null.
struct RecurrentCell {
  enum class Kind : uint8_t { Gru, Lstm, Plain };

  Kind kind;
  /// The order of the gates in the weights: the letters z, r and n of a GRU, or i, o, f and g of an LSTM.
  std::string_view gates;
  Value weight;            ///< `[gates * H, inputs]`
  Value recurrent_weight;  ///< `[gates * H, H]`
  Value bias, recurrent_bias;
  Value peephole;    ///< `[3 * H]`, for the gates i, o and f. Each looks at the cell state before the step.
  bool reset_after;  ///< A GRU applies its reset gate after the recurrent product.
  /// For the gates, for the candidate, and for an LSTM's cell state.
  std::vector<Activation> activations;
  bool output_peeks_ahead = false;  ///< The gate o looks at the cell state after the step instead.
  bool coupled_gates = false;       ///< An LSTM's gate f is one less its gate i.
};

struct Recurrence {
  std::vector<Value> states;  ///< After the last step.
  Value sequence;             ///< `[steps, N, H]`: the hidden state that each step of the input gave.
};

/// Runs over `x [steps, N, inputs]` from `states`, each `[N, H]`: the hidden state, then an LSTM's cell state.
/// Beyond its entry of `lengths [N]`, if given, a sample keeps its states and gives zeros.
Recurrence recur(Builder& b, const RecurrentCell& cell, Value x, std::vector<Value> states, bool backward,
                 Value lengths = nullptr);

}  // namespace tensorweld::ops
