#include "engine/evaluator.h"

#include <algorithm>

namespace lockstep {
namespace {

bool fits(const Value& value, const Type& type) {
  const Type element = type.element ? *type.element : Type{};
  switch (type.kind) {
    case Type::Kind::Unknown: return true;
    case Type::Kind::Optional: return value.is_none() || fits(value, element);
    case Type::Kind::Map: return value.is_map();
    case Type::Kind::Sequence:
      return value.is_sequence() && std::all_of(value.items().begin(), value.items().end(), [&](const Value& item) {
               return fits(item, {.kind = element.kind, .dtype = element.dtype, .element = element.element});
             });
    default: break;
  }
  if (!value.is_tensor() || (type.dtype != DType::Undefined && value.tensor().declared() != type.dtype)) return false;
  const Shape& shape = value.tensor().shape();
  return !type.shape || std::equal(shape.begin(), shape.end(), type.shape->begin(), type.shape->end(),
                                   [](int64_t size, const Dim& dim) { return dim.size < 0 || dim.size == size; });
}

std::string list_inputs(const Graph& graph) {
  std::string list;
  for (const ValueInfo& input : required_inputs(graph)) {
    list += fmt::format("{}'{}' ({})", list.empty() ? "" : ", ", input.name, describe(input.type));
  }
  return list.empty() ? "none" : list;
}

}  // namespace

void check_feeds(const Graph& graph, const Feeds& feeds) {
  for (const auto& feed : feeds) {
    const auto input = std::find_if(graph.inputs.begin(), graph.inputs.end(),
                                    [&](const ValueInfo& info) { return info.name == feed.first; });
    if (input == graph.inputs.end()) fail("the model has no input '{}'; it takes {}", feed.first, list_inputs(graph));
    if (!fits(feed.second, input->type)) {
      fail("the input '{}' is {}, but the model expects {}", feed.first, describe(feed.second), describe(input->type));
    }
  }
  for (const ValueInfo& input : required_inputs(graph)) {
    if (!feeds.contains(input.name) && input.type.kind != Type::Kind::Optional) {
      fail("the input '{}' is missing; the model takes {}", input.name, list_inputs(graph));
    }
  }
}

Evaluator::Evaluator(Model model, EngineOptions options)
    : model_(std::move(model)),
      options_(std::move(options)),
      usual_(std::make_shared<const Program>(model_, options_)) {
  for (const Initializer& weight : model_.graph.initializers) initializers_.push_back(weight.name);
  std::sort(initializers_.begin(), initializers_.end());
}

Evaluator::Trust Evaluator::trust_for(const Feeds& feeds) const {
  Trust trust = Trust::All;
  for (const auto& [name, type] : model_.graph.inputs) {
    const auto fed = feeds.find(name);
    if (fed == feeds.end() || type.kind != Type::Kind::Tensor || fits(fed->second, type)) continue;
    const Type given = Type::of(fed->second);
    if (given.dtype != type.dtype || !given.shape || !type.shape || given.shape->size() != type.shape->size()) {
      return Trust::Nothing;
    }
    trust = Trust::Ranks;
  }
  return trust;
}

std::shared_ptr<const Program> Evaluator::program_for(const Request& request) const {
  if (request == Request{}) return usual_;
  if (const std::lock_guard lock(mutex_); others_.contains(request)) return others_.at(request);

  Model model = model_;
  if (!request.names.empty()) model.graph.outputs.clear();
  for (const std::string& name : request.names) model.graph.outputs.push_back({name});
  for (auto& [name, type] : model.graph.inputs) {
    if (type.kind != Type::Kind::Tensor || request.trust == Trust::All) continue;
    if (type.shape) type.shape->assign(type.shape->size(), Dim{});
    if (request.trust == Trust::Nothing) type = {};
  }
  EngineOptions options = options_;
  options.optimize &= !request.observed;
  auto program = std::make_shared<const Program>(model, options, request.overridden);

  constexpr size_t kMostKept = 4;  // Each may hold its own packed weights.
  const std::lock_guard lock(mutex_);
  if (others_.size() >= kMostKept) others_.erase(others_.begin());
  return others_[request] = program;
}

std::vector<Value> Evaluator::run(const Feeds& feeds, const std::vector<std::string>& names, Observer* observer) const {
  const std::vector<ValueInfo>& outputs = model_.graph.outputs;
  const bool usual = std::equal(names.begin(), names.end(), outputs.begin(), outputs.end(),
                                [](const std::string& name, const ValueInfo& output) { return name == output.name; });
  Request request{
      .names = usual ? std::vector<std::string>{} : names, .observed = observer != nullptr, .trust = trust_for(feeds)};
  for (const auto& [name, value] : feeds) {
    if (std::binary_search(initializers_.begin(), initializers_.end(), name)) request.overridden.push_back(name);
  }
  return program_for(request)->run(feeds, observer);
}

}  // namespace lockstep
