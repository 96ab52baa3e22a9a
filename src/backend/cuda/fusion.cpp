#include "backend/cuda/fusion.h"

#include <algorithm>
#include <deque>
#include <set>

#include "backend/cuda/patches.h"
#include "passes/patterns.h"

namespace tensorweld::cuda {
namespace {

// A value's cost is roughly the instructions that one element takes. A budget is the cost that a reader will repeat
// rather than have the value stored.
constexpr int kAnyCost = 1 << 20;
constexpr int kBroadcastBudget = 12;
constexpr int kEpilogueBudget = 12;
constexpr int kMatvecBudget = 8;
constexpr int kSmallMatvecBudget = 24;
constexpr int kDecodeBudget = 16;
constexpr int kSmallMatmulBudget = 3;
constexpr int kTransposeBudget = 8;
constexpr int kTrivialCost = 2;
/// Of the distance from a mean.
constexpr int kDistanceCost = 5;
constexpr int kDecodeMaskCost = 6;
/// For all the terms of an unrolled reduction together.
constexpr int kUnrolledBudget = 512;
/// The longest chain of nodes in one kernel, which bounds its code and the emitter's recursion. A Reshape counts as
/// many, since each can double the index arithmetic.
constexpr int kDeepest = 200;
constexpr int kReshapeDepth = 24;
/// Below this many products, a matmul's time is mostly latency, and a prologue costs less than a kernel.
constexpr int64_t kSmallMatmul = int64_t{1} << 27;
/// One tile covers this many columns, so a prologue runs once, and memory is the limit.
constexpr int64_t kNarrowMatmul = 128;
constexpr int64_t kSmallMatvec = int64_t{1} << 18;
/// The most places at which one kernel computes the same value.
constexpr size_t kMostPaths = 4;

/// One way in which a kernel reads a value.
struct Access {
  Group* group;
  int budget;
  /// Equal paths mean equal coordinates.
  size_t path = 0;
  /// Whether the coordinates are the kernel's own, up to broadcasting. Only then can it do a reduction on the way.
  bool aligned = false;
  bool operator==(const Access&) const = default;
};

/// What is known of a value from its operands.
struct Estimate {
  int cost = 0;
  bool follows_reduction = false;
  bool reads_only_scalars = true;
};

bool moves_last_axis(Value node) {
  const auto* transpose = node->as<op::Transpose>();
  return transpose != nullptr && transpose->order.back() != node->rank() - 1 && node->inputs[0]->dim(-1) != 1;
}

/// Then a pass over it takes longer than a launch.
bool is_large(Value node) { return node->elements().typical() >= int64_t{1} << 21; }

bool is_transpose(Value node) { return node->is<op::Transpose>(); }

/// Reading the narrow value and widening it again is cheaper than reading a stored wide one.
bool is_widening(Value node) {
  return node->is<op::Cast>() && byte_size(node->dtype) > byte_size(node->inputs[0]->dtype);
}

/// The input image of which it is only a conversion, a scaling by what is known at load, or another layout; or null.
Value converted_image(Value node) {
  constexpr int kLongestChain = 10;
  const auto is_data = [](Value x) { return without_views(x)->stage == Stage::Call; };
  for (int i = 0; i < kLongestChain && (node->is_elementwise() || node->is<op::Transpose, op::Slice>()); ++i) {
    if (std::ranges::count_if(node->inputs, is_data) != 1) return nullptr;
    node = *std::ranges::find_if(node->inputs, is_data);
  }
  return node->is<op::Input>() && node->rank() == 4 ? node : nullptr;
}

bool is_long_reduction(Value node) { return node->is<op::Reduce>() && !is_unrolled(*node); }

bool takes_every_other_column(Value node) {
  const auto* slice = node->as<op::Slice>();
  return slice != nullptr && slice->axis == node->rank() - 1 && slice->step == 2 && slice->start.is_constant() &&
         node->dim(-1) * 2 == node->inputs[0]->dim(-1);
}

int own_cost(Value node) {
  if (const auto* map = node->as<op::Map>()) {
    const bool slow = info(map->function).domain == Domain::Float || node->is(Function::Div) || node->is(Function::Pow);
    return slow ? 4 : 1;
  }
  return node->is<op::Gather>() ? 2 : (node->is<op::Cast>() && !is_widening(node)) || moves_last_axis(node) ? 1 : 0;
}

class Fuser {
 public:
  Fuser(const Graph& graph, const std::vector<Value>& results, Phase phase, const Target& target)
      : graph_(graph), phase_(phase), target_(target), states_(graph.nodes().size()) {
    for (Value result : results) state(without_reshapes(result)).is_result = true;
    for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
      if (is_given(*node, phase) || (!state(*node).is_result && state(*node).users.empty())) continue;
      nodes_.push_back(*node);
      for (Value input : (*node)->inputs) {
        std::vector<Value>& users = state(input).users;
        if (users.empty() || users.back() != *node) users.push_back(*node);
      }
    }
  }

  Fusion run() {
    for (Value node : nodes_) anchor(node);
    std::for_each(nodes_.rbegin(), nodes_.rend(), [&](Value node) { estimate(node); });
    for (Value node : nodes_) place(node);
    for (const Group& group : groups_) {
      for (Value operand : group.operands) state(operand).readers.push_back(&group);
    }
    for (Group& group : groups_) absorb_reduced_value(group);
    for (Group& group : groups_) {
      if (group.root == nullptr) continue;
      std::ranges::sort(group.nodes, {}, &Node::id);
      std::ranges::reverse(group.reductions);
      fusion_.groups.push_back(std::move(group));
    }
    std::ranges::sort(fusion_.groups, {}, [](const Group& group) { return group.root->id; });
    return std::move(fusion_);
  }

 private:
  struct State {
    std::vector<Value> users;
    bool is_result = false;
    bool must_store = false;
    /// The anchor's group that it belongs to, or the group that stores it.
    Group* group = nullptr;
    Estimate estimate;
    std::vector<Access> accesses;
    /// The longest chain of nodes from it to what a kernel stores.
    int depth = 0;
    /// The groups that have it as an operand.
    std::vector<const Group*> readers;
  };

  State& state(Value node) { return states_[node->id]; }
  bool has_one_use(Value node) { return !state(node).is_result && state(node).users.size() == 1; }
  Group& add_group(Family family, Value root) { return groups_.emplace_back(Group{family, root}); }

  // Anchors, from the last to the first, so that where two products meet, the later one takes the sum.

  void anchor(Value node) {
    if (!(node->is<op::MatMul, op::Attention, op::Scatter>() || is_solo(*node)) || state(node).group != nullptr) return;
    Group& group = add_group(Family::Scatter, node);
    group.anchor = node;
    if (node->is<op::MatMul>()) {
      group.family = matmul_family(*node, target_);
      grow_epilogue(group);
    } else if (node->is<op::Attention>()) {
      group.family = *attention_family(*node, target_);
      // Heads side by side are what the next matmul reads.
      if (has_one_use(node) && state(node).users[0]->op == Op(op::Transpose{{0, 2, 1, 3}})) {
        group.root = state(node).users[0];
        if (group.family == Family::Attention) take_conversion(group);
      }
      group.appends = group.family == Family::DecodeAttention && appends_line(node);
      for (int i = 1; group.appends && i <= 2; ++i) {
        state(node->inputs[i]).group = &group;
        fusion_.in_place.insert(node->inputs[i]);
      }
    } else if (is_solo(*node)) {
      group.family = Family::Solo;
    } else if (updates_in_place(node)) {
      fusion_.in_place.insert(node);
    }
    state(node).group = &group;
    for (Value member : group.epilogue) state(member).group = &group;
    state(group.root).group = &group;
    fusion_.stored.insert(group.root);
  }

  /// Takes the element-wise nodes after a matmul, as far as the last one through which all their uses go.
  void grow_epilogue(Group& group) {
    const auto earlier = [](Value a, Value b) { return a->id < b->id; };
    std::set<Value, decltype(earlier)> pending(earlier);
    std::vector<Value> taken;
    for (Value last = group.anchor; !state(last).is_result && taken.size() < kDeepest;) {
      pending.insert(state(last).users.begin(), state(last).users.end());
      last = pending.extract(pending.begin()).value();
      const auto has_taken = [&](const auto& kind) { return std::ranges::any_of(taken, kind); };
      const bool halves =
          takes_every_other_column(last) && last->inputs[0]->shape == group.anchor->shape && !has_taken(is_transpose);
      // A transpose moves all that follows it, so nothing may go round it.
      const bool moves_rows = is_transpose(last) && last->as<op::Transpose>()->order.back() == last->rank() - 1 &&
                              pending.empty() && last->dim(-1).is_multiple_of(4) &&
                              !has_taken(takes_every_other_column);
      if (state(last).group != nullptr ||
          !(last->is_elementwise() || last->is<op::Reshape>() || halves || moves_rows)) {
        return;
      }
      taken.push_back(last);
      if (pending.empty() && last->is_elementwise() && (!is_widening(last) || state(last).is_result)) {
        group.epilogue = taken;
        group.root = last;
      }
    }
  }

  /// Attention's kernel can multiply its result by one factor that is known at load, and store it as Float8.
  void take_conversion(Group& group) {
    std::vector<Value> taken = {group.root};
    int factors = 0;
    while (taken.back()->dtype != DType::Float8) {
      if (!has_one_use(taken.back())) return;
      Value next = state(taken.back()).users[0];
      Value factor = next->is(Function::Mul) ? unbroadcast(next->inputs[1]) : nullptr;
      const bool scales = factor != nullptr && factor->elements() == 1 && factor->stage != Stage::Call &&
                          factor->dtype == DType::Float32;
      const bool converts = next->is<op::Cast>() && (next->dtype == DType::Float32 || next->dtype == DType::Float8);
      if (!scales && !converts && !next->is<op::Reshape>()) return;
      factors += scales ? 1 : 0;
      taken.push_back(next);
    }
    if (factors != 1) return;
    group.root = taken.back();
    group.epilogue = std::move(taken);
  }

  bool updates_in_place(Value scatter) {
    Value input = scatter->inputs[0];
    return has_one_use(input) && std::ranges::count(scatter->inputs, input) == 1 &&
           std::ranges::any_of(graph_.updates(),
                               [&](auto& update) { return update.input == input && update.value == scatter; });
  }

  bool appends_line(Value attention) {
    const auto is_append = [&](Value cache) {
      const auto* scatter = cache->as<op::Scatter>();
      return scatter != nullptr && scatter->axis == 2 && cache->dim(2).min() > 0 && !scatter->combine &&
             scatter->out_of_range == OutOfRange::Error && cache->inputs.size() == 3 &&
             cache->inputs[2]->shape == Shape{1} && state(cache).users.size() == 1 &&
             std::ranges::count(graph_.results(), cache, without_reshapes) == 1 && updates_in_place(cache);
    };
    Value keys = attention->inputs[1];
    Value values = attention->inputs[2];
    // The kernel reads the position before it waits, so that must be an input.
    return keys != values && is_append(keys) && is_append(values) && keys->inputs[2] == values->inputs[2] &&
           without_reshapes(keys->inputs[2])->is<op::Input>();
  }

  // Costs, from the first node to the last.

  void estimate(Value node) {
    Estimate& own = state(node).estimate;
    if (state(node).group != nullptr || node->is<op::Moments>() || is_long_reduction(node)) {
      own = {0, is_long_reduction(node), false};
      return;
    }
    if (node->is<op::Unfold>()) {
      // It has no budget for its operand, so whatever costs anything there is stored.
      own = {0, false, false};
      return;
    }
    own.cost = own_cost(node);
    for (Value input : node->inputs) {
      const Estimate& theirs = state(input).estimate;
      const bool is_shared = state(input).users.size() > 1 && theirs.cost > kTrivialCost;
      own.cost = std::min(own.cost + (is_shared ? 0 : theirs.cost), kAnyCost);
      own.follows_reduction |= theirs.follows_reduction && (node->is_elementwise() || node->is<op::Broadcast>());
      own.reads_only_scalars &= is_given(input, phase_) ? input->elements() == 1 : theirs.reads_only_scalars;
    }
    if (node->is<op::Reduce>()) {
      own.cost = std::min(static_cast<int>(reduced_extent(*node).value()) * (own.cost + 1), kAnyCost);
    }
  }

  // Placement, from the last node to the first, when all of a node's readers are known.

  void place(Value node) {
    State& own = state(node);
    if (node->is<op::Moments>()) {
      if (place_moments(node)) return;
      // The nodes before it still need a reader, for the search to go on.
      fusion_.stray_moments.insert(node);
      return read(node->inputs[0], {&add_group(Family::Elementwise, node), kAnyCost, 0, true});
    }
    if (own.group != nullptr) {
      if (node == own.group->root) note_readers(node);
      own.group->nodes.push_back(node);
      return read_operands_of_member(node, *own.group);
    }
    if (is_long_reduction(node) ? !can_join(node) : should_store(node)) {
      note_readers(node);
      own.group = &add_group(Family::Elementwise, node);
      fusion_.stored.insert(node);
      own.accesses = {{own.group, kAnyCost, 0, true}};
      own.depth = 0;
    }
    const int depth = own.depth + (node->is<op::Reshape>() ? kReshapeDepth : 1);
    for (Value input : node->inputs) state(input).depth = std::max(state(input).depth, depth);
    if (is_long_reduction(node)) {
      Group* group = own.accesses[0].group;
      group->family = Family::Reduce;
      group->reductions.push_back(node);
      group->nodes.push_back(node);
      return read(node->inputs[0], {group, kAnyCost, 0, true});
    }
    for (const Access& access : own.accesses) {
      if (access.group->nodes.empty() || access.group->nodes.back() != node) access.group->nodes.push_back(node);
      for (size_t i = 0; i < node->inputs.size(); ++i) read(node->inputs[i], through(node, i, access));
    }
  }

  void read(Value value, const Access& access) {
    std::vector<Access>& accesses = state(value).accesses;
    if (!is_given(value, phase_) && std::ranges::find(accesses, access) == accesses.end()) accesses.push_back(access);
  }

  void note_readers(Value stored) {
    for (const Access& access : state(stored).accesses) access.group->operands.push_back(stored);
  }

  static Access through(Value node, size_t operand, Access access) {
    if (node->is_elementwise()) return access;
    // Broadcasts of one value to one shape are one node, so they need no path of their own.
    if (!node->is<op::Broadcast>()) access.path = access.path * 1000003 + node->id + 1;
    access.aligned &= node->is<op::Broadcast>() && node->inputs[0]->rank() == node->rank();
    if (node->is<op::Broadcast>()) access.budget = std::min(access.budget, kBroadcastBudget);
    if (node->is<op::Gather>() && (operand > 0 || node->elements().typical() > node->inputs[0]->elements().typical())) {
      access.budget = std::min(access.budget, kBroadcastBudget);
    }
    if (node->is<op::Unfold>()) access.budget = 0;
    // Behind it, loads are scattered.
    if (moves_last_axis(node) && is_large(node)) access.budget = std::min(access.budget, kTransposeBudget);
    if (node->is<op::Reduce>()) {
      access.budget = std::min(access.budget, kUnrolledBudget / static_cast<int>(reduced_extent(*node).value()));
    }
    return access;
  }

  bool has_one_reader(Value node) {
    const std::vector<Access>& accesses = state(node).accesses;
    return std::ranges::all_of(accesses, [&](const Access& access) { return access.group == accesses[0].group; });
  }

  /// Whether it repeats each group's total for the group's channels, which a large tensor then meets as vectors.
  bool spreads_totals(Value node) {
    if (!node->is<op::Broadcast>() || !state(node).estimate.follows_reduction || !has_one_use(node)) return false;
    Value channels = state(node).users[0];
    return channels->is<op::Reshape>() && channels->rank() > 0 && channels->dim(-1) != node->dim(-1) &&
           std::ranges::any_of(state(channels).users,
                               [](Value user) { return user->is<op::Broadcast>() && is_large(user); });
  }

  bool should_store(Value node) {
    const State& own = state(node);
    if (own.is_result || own.must_store) return true;
    if (spreads_totals(node)) return true;
    if (node->inputs.empty() || node->is<op::Unfold, op::Broadcast>()) return false;
    if (own.depth > kDeepest || node->inputs.size() >= kMostConcatParts) return true;
    if ((node->is_view() && !moves_last_axis(node)) || is_widening(node)) return false;
    const auto any = [&](const auto& condition) { return std::ranges::any_of(own.accesses, condition); };
    if (Value image = converted_image(node); image != nullptr && has_one_reader(node)) {
      // Patches convert each pixel about once. Other kernels do so several times, which pays only for a half or a
      // quarter of the bytes.
      Value reader = own.accesses[0].group->anchor;
      const bool multiplies = reader != nullptr && reader->is<op::MatMul>();
      const std::optional<PatchWindow> window = multiplies ? PatchWindow::of(*reader) : std::nullopt;
      const bool takes_patches = window && window->is_needed() && own.accesses[0].group->family == Family::Matmul;
      if (takes_patches || (multiplies && image->dtype == DType::UInt8)) return false;
    }
    if (own.estimate.reads_only_scalars && own.estimate.cost <= kTrivialCost) return false;
    // A decoding kernel that works its mask out from the inputs can read its cache while the kernel before still runs.
    const auto is_not_decoding = [](const Access& access) { return access.group->family != Family::DecodeAttention; };
    if (!is_float(node->dtype) && own.estimate.cost <= kDecodeMaskCost && !any(is_not_decoding)) return false;
    if (!node->is<op::Concat, op::Pad>() &&
        any([&](const Access& access) { return own.estimate.cost > access.budget; })) {
      return true;
    }
    if (node->is_view()) return false;
    // Of a large value that only element-wise work reads, it is cheaper to store the reductions behind it.
    const auto needs_it_stored = [&](const Access& access) {
      return !access.aligned && !(is_large(node) && access.group->family == Family::Elementwise);
    };
    if (own.estimate.follows_reduction && any(needs_it_stored)) return true;
    const bool is_distance = own.estimate.follows_reduction && own.estimate.cost <= kDistanceCost && is_large(node);
    return (!has_one_reader(node) && !is_distance) || own.accesses.size() > kMostPaths;
  }

  /// Whether the one kernel that reads a reduction can also compute it.
  bool can_join(Value reduce) {
    const State& own = state(reduce);
    if (own.is_result || own.must_store || own.depth > kDeepest || !has_one_reader(reduce) ||
        !std::ranges::all_of(own.accesses, &Access::aligned)) {
      return false;
    }
    const Group& group = *own.accesses[0].group;
    const Shape& whole = reduce->inputs[0]->shape;
    if (group.reductions.empty()) return group.root->shape == whole || group.root->shape == reduce->shape;
    return group.reductions[0]->inputs[0]->shape == whole &&
           group.reductions[0]->as<op::Reduce>()->axes == reduce->as<op::Reduce>()->axes;
  }

  void read_operands_of_member(Value node, Group& group) {
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      Value input = node->inputs[i];
      if (state(input).group == &group) continue;
      int budget = group.family == Family::DecodeAttention ? kDecodeBudget : kEpilogueBudget;
      if (node->is<op::MatMul>()) budget = operand_budget(node, group.family, i);
      if (group.family == Family::Attention || group.family == Family::PlainAttention) budget = kTrivialCost;
      if (group.family == Family::Attention && node == group.anchor && i < 3) require_lines_in_memory(input);
      read(input, {&group, budget, node->is_elementwise() ? 0 : i + 1});
    }
  }

  static int operand_budget(Value matmul, Family family, size_t operand) {
    if (family == Family::Matvec) {
      return MatmulShape(*matmul).typical_products() <= kSmallMatvec ? kSmallMatvecBudget : kMatvecBudget;
    }
    // A kernel of its own packs the tensor cores' right operand, and reads each element once.
    if (family == Family::Matmul && operand == 1) return kEpilogueBudget;
    const MatmulShape shape(*matmul);
    const bool is_narrow = family == Family::Matmul && shape.columns.max() <= kNarrowMatmul;
    return is_narrow || shape.typical_products() <= kSmallMatmul ? kSmallMatmulBudget : 0;
  }

  /// Attention copies whole lines, with no code in between.
  void require_lines_in_memory(Value operand) {
    const auto view = strided_view(operand, operand->shape, [&](Value value) {
      return !value->is_view() || is_given(value, phase_) || fusion_.stored.contains(value) || state(value).is_result ||
             state(value).must_store;
    });
    const bool usable =
        view && view->has_aligned_lines(operand->shape, 8) && !view->base->is<op::Iota, op::SizeValue>();
    state(usable ? view->base : operand).must_store = true;
  }

  /// Whether a matmul can provide the Moments, which it then does.
  bool place_moments(Value moments) {
    Value x = moments->inputs[0];
    const State& own = state(moments);
    if (own.is_result || own.must_store) return false;
    Group* reader = own.accesses[0].group;
    Value written = without_reshapes(x);
    Group* writer = state(written).group;
    if (has_one_reader(moments) && reader->family == Family::Matvec && reader->anchor->inputs[0] == x &&
        x->dim(-1).is_multiple_of(8) && reader->row_moments == nullptr && is_read_by_rows(moments, *reader)) {
      reader->row_moments = moments;
    } else if (writer != nullptr && writer->family == Family::Matmul && writer->root == written &&
               std::ranges::none_of(writer->epilogue, is_transpose) && writer->side_result == nullptr &&
               x->elements() == writer->anchor->elements() && x->dim(-1) == writer->anchor->dim(-1) &&
               x->dim(-1).is_multiple_of(16)) {
      writer->side_result = moments;
      for (const Access& access : own.accesses) {
        Group& group = *access.group;
        group.operands.push_back(written);
        if (group.family == Family::Matmul && group.row_moments == nullptr &&
            group.anchor->elements() * 2 == moments->elements() * group.anchor->dim(-1) &&
            is_read_by_rows(moments, group)) {
          group.row_moments = moments;
        }
      }
    } else {
      return false;
    }
    return true;
  }

  /// Whether a matmul's group reads `value` only in its epilogue, and there each row its own.
  bool is_read_by_rows(Value value, const Group& group) {
    if (std::ranges::any_of(group.epilogue, is_transpose)) return false;
    return std::ranges::all_of(state(value).users, [&](Value user) {
      if (std::ranges::count(group.nodes, user) == 0) return true;
      if (state(user).group == &group) return user->is_elementwise() && user->shape == group.anchor->shape;
      const auto* slice = user->as<op::Slice>();
      return (user->is_elementwise() || user->is<op::Broadcast>() ||
              (slice != nullptr && slice->axis == user->rank() - 1)) &&
             is_read_by_rows(user, group);
    });
  }

  /// A reduction of a stored element-wise value computes and stores that value itself, which saves a kernel.
  void absorb_reduced_value(Group& group) {
    if (group.family != Family::Reduce) return;
    Value value = group.reductions.back()->inputs[0];
    while (!fusion_.stored.contains(value) && value->is<op::Cast, op::Reshape>()) value = value->inputs[0];
    Group* source = state(value).group;
    if (source == nullptr || source->family != Family::Elementwise || source->root != value) return;
    const bool needed_earlier = std::ranges::any_of(state(value).readers, [&](const Group* other) {
      return other->root != nullptr && other->root->id < group.root->id;
    });
    if (needed_earlier) return;
    group.side_result = value;
    std::erase(group.operands, value);
    group.operands.insert(group.operands.end(), source->operands.begin(), source->operands.end());
    for (Value operand : source->operands) state(operand).readers.push_back(&group);
    group.nodes.insert(group.nodes.end(), source->nodes.begin(), source->nodes.end());
    source->root = nullptr;
  }

  const Graph& graph_;
  Phase phase_;
  const Target& target_;
  std::vector<State> states_;
  std::vector<Value> nodes_;  // From the last to the first.
  std::deque<Group> groups_;
  Fusion fusion_;
};

}  // namespace

bool is_given(Value value, Phase phase) {
  if (value->is<op::Input, op::Weight, op::Constant>()) return true;
  // These cost nothing to compute, and a Broadcast would take more memory than its operand.
  if (value->is<op::Iota, op::Broadcast, op::Reshape>()) return false;
  return phase == Phase::Call && value->stage != Stage::Call;
}

Fusion fuse(const Graph& graph, const std::vector<Value>& results, Phase phase, const Target& target) {
  return Fuser(graph, results, phase, target).run();
}

}  // namespace tensorweld::cuda
