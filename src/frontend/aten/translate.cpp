#include "frontend/aten/translate.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "frontend/aten/rules.h"
#include "ops/movement.h"

namespace tensorweld::aten {
namespace {

/// "add_.Tensor" gives "add.Tensor", and "__iand__.Tensor" gives "__and__.Tensor".
std::string functional_name(std::string name) {
  const size_t end = std::min(name.find('.'), name.size());
  if (name.starts_with("__i")) return name.erase(2, 1);
  return !name.starts_with("__") && end > 0 && name[end - 1] == '_' ? name.erase(end - 1, 1) : name;
}

const Rule* find_rule(std::string_view name) {
  static const auto rules = [] {
    std::unordered_map<std::string_view, const Rule*> by_name;
    for (const auto& group : {elementwise_rules(), view_rules(), indexing_rules(), reduction_rules(), layer_rules(),
                              image_rules(), selection_rules()}) {
      for (const Rule& rule : group) {
        for (size_t start = 0; start < rule.names.size();) {
          const size_t end = std::min(rule.names.find(' ', start), rule.names.size());
          by_name.emplace(rule.names.substr(start, end - start), &rule);
          start = end + 1;
        }
      }
    }
    return by_name;
  }();
  const auto found = rules.find(functional_name(std::string(name)));
  return found != rules.end() ? found->second : nullptr;
}

size_t index_of(TensorId id) { return static_cast<size_t>(id); }

/// The tensor that an operation writes or views.
std::optional<size_t> subject_of(const Operation& operation) {
  if (!operation.writes && !operation.views) return std::nullopt;
  const auto* id = std::get_if<TensorId>(&operation.arguments.at(0).second.value);
  return id != nullptr ? std::optional(index_of(*id)) : std::nullopt;
}

/// Follows writes in place. Each gives its tensor a new value, and makes whatever may share its memory stale.
class Translator {
 public:
  explicit Translator(const Program& program) : program_(program), tensors_(program.tensors.size()), sizes_(program) {}

  Translation run() && {
    trace_memory();
    for (size_t i = 0; i < program_.sources.size(); ++i) {
      tensor(program_.sources[i].tensor).source = static_cast<int>(i);
    }
    for (const Source& source : program_.sources) {
      if (source.kind == Source::Kind::Input) read(source.tensor);
    }
    std::vector<bool> is_in_block(program_.operations.size());
    for (const Block& block : program_.blocks) {
      for (const size_t index : block.operations) is_in_block.at(index) = true;
    }
    for (size_t i = 0; i < is_in_block.size(); ++i) {
      if (!is_in_block[i]) translate(program_.operations[i]);
    }
    b_.set_layer({});
    for (const Output& output : program_.outputs) {
      result_.graph.add_output(output.name, b_.transpose(read(output.tensor), output.order));
    }
    add_updates();
    return std::move(result_);
  }

 private:
  struct Tensor {
    size_t same_as = 0;  ///< The first name of this very tensor: an operation in place returns its argument.
    size_t memory = 0;   ///< The tensor whose memory it may share.
    bool is_written = false;
    int writes = 0;       ///< To its memory so far, if it owns it.
    int writes_seen = 0;  ///< How many of those its value reflects.
    int source = -1;
    Value value = nullptr;
    Value port = nullptr;
    const Operation* origin = nullptr;
  };

  Tensor& tensor(TensorId id) { return tensors_[tensors_.at(index_of(id)).same_as]; }
  const TensorType& type(TensorId id) const { return program_.tensors[index_of(id)]; }

  void trace_memory() {
    for (size_t i = 0; i < tensors_.size(); ++i) tensors_[i].same_as = tensors_[i].memory = i;
    for (const Operation& operation : program_.operations) {
      const std::optional<size_t> subject = subject_of(operation);
      if (!subject) continue;
      const Tensor& base = tensors_.at(*subject);
      if (operation.writes) tensors_[base.memory].is_written = true;
      for (const TensorId id : operation.results) {
        if (operation.writes) tensors_[index_of(id)].same_as = base.same_as;
        if (type(id).dtype == program_.tensors[*subject].dtype) tensors_[index_of(id)].memory = base.memory;
      }
    }
    for (const auto& mutation : program_.mutations) tensor(mutation.first).is_written = true;
  }

  /// Sources enter the graph when they are first read, so that unused weights never do.
  Value enter(Tensor& entering) {
    const Source& source = program_.sources[entering.source];
    const TensorType& logical = type(source.tensor);
    if (source.kind == Source::Kind::Literal) return b_.constant(logical.dtype, logical.shape, source.bytes);
    Shape shape;
    for (const int axis : source.order) shape.push_back(logical.shape.at(axis));
    if (source.kind == Source::Kind::Input || entering.is_written) {
      entering.port = result_.graph.add_input(source.name, logical.dtype, shape);
      result_.input_sources.push_back(entering.source);
    } else {
      entering.port = result_.graph.add_weight(source.name, logical.dtype, shape);
      result_.weight_sources.push_back(entering.source);
    }
    return b_.transpose(entering.port, ops::inverse_order(source.order));
  }

  Value read(TensorId id) {
    Tensor& wanted = tensor(id);
    if (wanted.value == nullptr && wanted.source >= 0) wanted.value = enter(wanted);
    if (wanted.value == nullptr) {
      if (element_count(type(id).shape) != 0) refuse(*wanted.origin, "only its first result can be used");
      wanted.value = zeros(id);
    }
    if (wanted.writes_seen != tensors_[wanted.memory].writes) result_.needs_functionalization = true;
    return wanted.value;
  }

  /// Also stands in for a refused result, so that one pass finds every refusal.
  Value zeros(TensorId id) { return b_.full(sizes_.resolve(type(id).shape), false, type(id).dtype); }

  void refuse(const Operation& operation, std::string reason) {
    result_.refusals.push_back({static_cast<size_t>(&operation - program_.operations.data()), std::move(reason)});
  }

  Values apply(const Operation& operation) {
    if (operation.name == "tensorweld.read_size") {
      const auto& arguments = operation.arguments;
      sizes_.read(b_, sizes_.resolve(std::get<Size>(arguments.at(1).second.value)),
                  read(std::get<TensorId>(arguments.at(0).second.value)));
      return {};
    }
    const bool is_control = operation.name == "tensorweld.if" || operation.name == "tensorweld.while";
    const Rule* rule = find_rule(operation.name);
    if (rule == nullptr && !is_control) throw UserError("it is not supported");
    Call call(b_, program_, operation, sizes_, [this](TensorId id) { return read(id); });
    Values values;
    const auto is_empty = [&](TensorId id) {
      return element_count(type(id).shape) == 0 &&
             std::ranges::none_of(sizes_.resolve(type(id).shape),
                                  [&](const Size& size) { return sizes_.is_open(size); });
    };
    if (!operation.results.empty() && std::ranges::all_of(operation.results, is_empty)) {
      for (const TensorId id : operation.results) values.push_back(zeros(id));
      return values;
    }
    if (is_control) {
      values = operation.name == "tensorweld.if" ? branch(call) : loop(call);
    } else {
      values = rule->one != nullptr ? Values{rule->one(call)} : rule->several(call);
    }
    for (size_t i = 0; i < values.size(); ++i) {
      if (operation.writes) values[i] = b_.cast(values[i], call.dtype());
      values[i] = conform(values[i], type(operation.results.at(i)));
    }
    return values;
  }

  Values branch(Call& call) {
    call.tensors("operands");  // Sources must enter outside the branches.
    return b_.branch(
        call.tensor("condition"), [&] { return run_block(call.integer("then"), {}); },
        [&] { return run_block(call.integer("otherwise"), {}); });
  }

  Values loop(Call& call) {
    call.tensors("operands");
    const auto goes_on = [&](const Values& carried) { return run_block(call.integer("condition"), carried).at(0); };
    const Values initial = call.tensors("carried");
    return b_.loop(std::nullopt, goes_on(initial), initial, [&](Value /*index*/, const Values& carried) {
      Values next = run_block(call.integer("body"), carried);
      return Builder::Iteration{goes_on(next), next};
    });
  }

  Values run_block(int64_t index, const Values& arguments) {
    const Block& block = program_.blocks.at(index);
    const DataSizes outer_sizes = sizes_;
    for (size_t i = 0; i < arguments.size(); ++i) tensor(block.parameters.at(i)).value = arguments[i];
    std::set<size_t> own;
    for (const size_t place : block.operations) {
      const Operation& operation = program_.operations[place];
      if (const auto subject = subject_of(operation);
          operation.writes && subject && !own.contains(tensors_[*subject].memory)) {
        throw UserError("a branch or a loop writes to a tensor from outside it");
      }
      translate(operation);
      for (const TensorId result : operation.results) own.insert(index_of(result));
    }
    Values results;
    for (const TensorId result : block.results) results.push_back(read(result));
    sizes_ = outer_sizes;
    return results;
  }

  /// Checks a result against PyTorch's type for it, and adopts PyTorch's way of writing its symbolic sizes.
  Value conform(Value value, const TensorType& expected) {
    const auto agree = [&](const Size& ours, const Size& theirs) {
      return sizes_.is_from_data(ours) || sizes_.is_from_data(theirs) || ours.typical() == theirs.typical();
    };
    if (value->dtype != expected.dtype || !std::ranges::equal(value->shape, expected.shape, agree)) {
      throw UserError("PyTorch gives {}{} where tensorweld gives {}{}", expected.dtype, to_string(expected.shape),
                      value->dtype, to_string(value->shape));
    }
    for (int axis = 0; axis < value->rank(); ++axis) {
      if (sizes_.is_from_data(value->dim(axis)) || sizes_.is_from_data(expected.shape[axis])) {
        sizes_.match(b_, sizes_.resolve(expected.shape[axis]), value->dim(axis));
      }
      const Size size = sizes_.resolve(expected.shape[axis]);
      if (sizes_.is_open(size)) throw UserError("the size of its result depends on the data");
      value = b_.slice(value, axis, 0, size);
    }
    return value;
  }

  void translate(const Operation& operation) {
    b_.set_layer(operation.layer);
    Values values;
    try {
      values = apply(operation);
    } catch (const UserError& error) {
      refuse(operation, error.what());
      for (const TensorId id : operation.results) values.push_back(zeros(id));
      // What follows is not at fault for using the sizes that it would have given.
      for (Value value : values) sizes_.note_known(value->shape);
    }
    if (const std::optional<size_t> subject = subject_of(operation)) {
      // Even a tensor that is overwritten whole must have its port.
      read(static_cast<TensorId>(*subject));
      if (operation.writes) ++tensors_[tensors_[*subject].memory].writes;
    }
    values.resize(operation.results.size());
    for (size_t i = 0; i < values.size(); ++i) {
      Tensor& result = tensor(operation.results[i]);
      result.value = values[i];
      result.origin = &operation;
      result.writes_seen = tensors_[result.memory].writes;
    }
  }

  void add_updates() {
    for (const Source& source : program_.sources) {
      if (!tensor(source.tensor).is_written || source.kind == Source::Kind::Literal) continue;
      Value contents = read(source.tensor);
      for (const auto& [target, replacement] : program_.mutations) {
        if (target == source.tensor) contents = b_.cast(read(replacement), contents->dtype);
      }
      if (contents->shape != type(source.tensor).shape) {
        throw UserError("the model changes the shape of '{}' in place, from {} to {}", source.name,
                        to_string(type(source.tensor).shape), to_string(contents->shape));
      }
      result_.graph.add_update(tensor(source.tensor).port, b_.transpose(contents, source.order));
    }
  }

  const Program& program_;
  std::vector<Tensor> tensors_;
  DataSizes sizes_;
  Translation result_;
  Builder b_{result_.graph};
};

}  // namespace

Translation translate(const Program& program) { return Translator(program).run(); }

bool is_supported(std::string_view name) { return find_rule(name) != nullptr; }

}  // namespace tensorweld::aten
