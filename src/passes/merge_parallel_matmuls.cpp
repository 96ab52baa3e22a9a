#include <algorithm>
#include <deque>
#include <map>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/views.h"

namespace tensorweld {
namespace {

/// Other widths would leave the slices, and the rows of the merged product, off the alignment of vector loads.
constexpr int64_t kColumnMultiple = 8;

/// A matmul by weights, with the bias and the rounding that follow it.
struct Branch {
  Value product;
  std::optional<ColumnMap> bias;
  Value end;
};

Branch follow_branch(const Uses& uses, Value product) {
  Branch branch{product, std::nullopt, product};
  for (Value x = product; uses.has_one_use(x);) {
    Value user = uses.users(x)[0];
    if (user->is<op::Cast>() && user->dtype == product->inputs[0]->dtype) return {product, branch.bias, user};
    if (user->is(Function::Add) && !branch.bias) {
      branch.bias = match_column_map(user, x, product->dim(-1));
      if (!branch.bias) break;
      branch.end = user;
    } else if (!user->is<op::Reshape>()) {
      break;
    }
    x = user;
  }
  return branch;
}

Value past_reshapes(const Uses& uses, Value x) {
  while (uses.has_one_use(x) && uses.users(x)[0]->is<op::Reshape>()) x = uses.users(x)[0];
  return x;
}

/// x and the first few values that follow from it element by element.
std::vector<Value> elementwise_successors(const Uses& uses, Value x) {
  constexpr size_t kLongestChain = 32;
  std::vector<Value> found = {x};
  for (size_t i = 0; i < std::min(found.size(), kLongestChain); ++i) {
    for (Value user : uses.users(found[i])) {
      const bool follows = user->is_elementwise() || user->is<op::Reshape>();
      if (follows && std::ranges::find(found, user) == found.end()) found.push_back(user);
    }
  }
  return found;
}

bool meet(const Uses& uses, Value first, Value second) {
  const std::vector<Value> successors = elementwise_successors(uses, first);
  return std::ranges::find_first_of(successors, elementwise_successors(uses, second)) != successors.end();
}

/// Branches that share their input.
class Group {
 public:
  void add(const Branch& branch) { branches_.push_back(branch); }
  const std::vector<Branch>& branches() const { return branches_; }

  /// The replacement of a branch's end.
  Value take(Rewriter& r, size_t index) {
    if (merged_ == nullptr) merge(r);
    const Branch& branch = branches_[index];
    const Size& start = starts_[index];
    return r.reshape(r.slice(merged_, -1, start, branch.product->dim(-1), alternate_ ? 2 : 1), branch.end->shape);
  }

 private:
  bool is_gated_pair(const Uses& uses) const {
    return branches_.size() == 2 && branches_[0].product->shape == branches_[1].product->shape &&
           meet(uses, branches_[0].end, branches_[1].end);
  }

  Value join_columns(Builder& b, std::vector<Value> parts) const {
    if (!alternate_) return b.concat(std::move(parts), -1);
    Shape shape = parts[0]->shape;
    shape.emplace_back(1);
    Value pairs = b.concat({b.reshape(parts[0], shape), b.reshape(parts[1], shape)}, -1);
    shape.pop_back();
    shape.back() *= 2;
    return b.reshape(pairs, shape);
  }

  void merge(Rewriter& r) {
    alternate_ = is_gated_pair(r.uses());
    Value first = branches_[0].product;
    std::vector<Value> weights;
    std::vector<Value> biases;
    Size start;
    for (const auto& [product, bias, end] : branches_) {
      weights.push_back(r.ahead(product->inputs[1]));
      biases.push_back(bias ? bias->vector(r) : r.full({product->dim(-1)}, 0.0, product->dtype));
      starts_.push_back(start);
      start += alternate_ ? 1 : product->dim(-1);
    }
    r.set_layer(first->layer);
    Value a = r[first->inputs[0]];
    merged_ = r.matmul_like(first, a, join_columns(r, weights));
    if (std::ranges::any_of(branches_, [](const Branch& branch) { return branch.bias.has_value(); })) {
      merged_ = r.add(merged_, join_columns(r, biases));
    }
    merged_ = r.cast(merged_, branches_[0].end->dtype);
  }

  std::vector<Branch> branches_;
  std::vector<Size> starts_;
  bool alternate_ = false;
  Value merged_ = nullptr;
};

bool is_mergeable(Value x) {
  return x->is<op::MatMul>() && x->stage == Stage::Call && x->inputs[1]->stage != Stage::Call &&
         x->inputs[1]->rank() == 2 && x->dim(-1).is_multiple_of(kColumnMultiple);
}

/// As a layer's are when its weights are read in place.
bool has_given_weights(Value x) {
  return x->is<op::MatMul>() && x->inputs[1]->rank() == 2 && x->inputs[1]->is<op::Transpose>() &&
         x->inputs[1]->inputs[0]->is<op::Input>();
}

/// Makes two layers of one whose halves are a gated pair, as in GEGLU, so that merging makes their columns alternate.
/// Where they cannot be merged, the second applies the gate.
Graph split_gated_halves(const Graph& graph) {
  const Uses uses(graph);
  std::unordered_map<Value, Branch> halves;
  for (Value node : graph.nodes()) {
    if (!uses.is_live(node) || !(is_mergeable(node) || has_given_weights(node))) continue;
    if (!node->dim(-1).is_constant() || !node->dim(-1).is_multiple_of(2 * kColumnMultiple)) continue;
    const Branch branch = follow_branch(uses, node);
    Value end = past_reshapes(uses, branch.end);
    const std::vector<Value>& users = uses.users(end);
    const auto is_half = [&](Value user) {
      const auto* slice = user->as<op::Slice>();
      return slice != nullptr && slice->axis == user->rank() - 1 && slice->step == 1 &&
             user->dim(-1) * 2 == node->dim(-1) && end->dim(-1) == node->dim(-1);
    };
    if (users.size() != 2 || uses.is_result(end) || !std::ranges::all_of(users, is_half)) continue;
    if (meet(uses, users[0], users[1])) halves.insert({{users[0], branch}, {users[1], branch}});
  }
  return rewrite(graph, [&](Rewriter& r, Value old) -> Value {
    const auto found = halves.find(old);
    if (found == halves.end()) return nullptr;
    const auto& [product, bias, end] = found->second;
    const auto half_of = [&](Value x) {
      return views::slice(r, x, x->rank() - 1, old->as<op::Slice>()->start, old->dim(-1), 1);
    };
    r.set_layer(product->layer);
    Value half = r.matmul_like(product, r[product->inputs[0]], half_of(r[product->inputs[1]]));
    if (bias) half = r.add(half, half_of(bias->vector(r)));
    return r.reshape(r.cast(half, old->dtype), old->shape);
  });
}

/// A bias that is an input stays outside the branch. It would take a kernel of its own behind a merged product.
bool awaits_bias(const Uses& uses, const Branch& branch) {
  Value end = past_reshapes(uses, branch.end);
  return !branch.bias && std::ranges::any_of(uses.users(end), [](Value user) { return user->is(Function::Add); });
}

}  // namespace

Graph merge_matmuls(const Graph& graph, const std::function<bool(Value)>& suits, size_t most) {
  const Uses uses(graph);
  std::map<std::tuple<int, DType, DType, bool>, std::deque<Group>> groups;
  std::vector<std::pair<Group*, size_t>> branch_ending_at(graph.nodes().size());
  for (Value node : graph.nodes()) {
    if (!uses.is_live(node) || !node->is<op::MatMul>() || !suits(node)) continue;
    const Branch branch = follow_branch(uses, node);
    // A result would have to be copied out of the merged product.
    if (uses.is_result(branch.end) || (node->inputs[1]->stage == Stage::Call && awaits_bias(uses, branch))) continue;
    std::deque<Group>& alike =
        groups[{node->inputs[0]->id, node->dtype, branch.end->dtype, node->as<op::MatMul>()->tf32}];
    Group& group = alike.empty() || alike.back().branches().size() == most ? alike.emplace_back() : alike.back();
    branch_ending_at[branch.end->id] = {&group, group.branches().size()};
    group.add(branch);
  }
  return rewrite(graph, [&](Rewriter& r, Value old) -> Value {
    const auto [group, index] = branch_ending_at[old->id];
    return group != nullptr && group->branches().size() > 1 ? group->take(r, index) : nullptr;
  });
}

Graph merge_parallel_matmuls(const Graph& graph) {
  return merge_matmuls(split_gated_halves(graph), is_mergeable, SIZE_MAX);
}

}  // namespace tensorweld
