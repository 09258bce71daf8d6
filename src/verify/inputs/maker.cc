#include "verify/inputs/maker.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/limits.h"
#include "verify/compare.h"

namespace lockstep::inputs {
namespace {

// Past these, a check of one set takes seconds.
constexpr size_t kCostlyWeights = size_t{8} << 20;
constexpr size_t kCostlyTensors = size_t{512} << 20;
// Searches count tries and not time, so that a seed gives the same inputs on every machine. A try that fails stops at
// that node, and most fail early.
constexpr int kMostRepairs = 400;
constexpr int kMostCostlyRepairs = 120;
constexpr int64_t kLongestShape = 8;

std::map<std::string, Hints> hints_of(const std::vector<ValueInfo>& inputs, const Readers& readers) {
  std::map<std::string, Hints> hints;
  for (const ValueInfo& input : inputs) hints[input.name] = readers.hints_for(input.name, input.type);
  return hints;
}

std::map<std::string, Shape> pinned_shapes(const std::vector<ValueInfo>& inputs, const InputRequest& request) {
  std::vector<std::string> names;
  std::map<std::string, Shape> shapes = request.shapes;
  for (const ValueInfo& input : inputs) {
    names.push_back(input.name);
    const auto fed = request.given.find(input.name);
    if (fed != request.given.end() && fed->second.is_tensor()) shapes[input.name] = fed->second.tensor().shape();
  }
  for (const auto& [name, shape] : shapes) {
    if (std::find(names.begin(), names.end(), name) != names.end()) continue;
    fail("a shape is given for '{}', but the model's inputs are {}", name,
         names.empty() ? "none" : fmt::format("'{}'", fmt::join(names, "', '")));
  }
  return shapes;
}

bool differ_in_batch_alone(const std::vector<Shape>& a, const std::vector<Shape>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const Shape& x, const Shape& y) {
    return x == y || (x.size() == y.size() && x.size() > 1 && std::equal(x.begin() + 1, x.end(), y.begin() + 1));
  });
}

}  // namespace

Maker::Maker(const Model& model, const InputRequest& request)
    : request_(request),
      inputs_(required_inputs(model.graph)),
      readers_(model),
      states_(model, request.states, request.config.names),
      hints_(hints_of(inputs_, readers_)),
      sizes_(inputs_, hints_, states_, pinned_shapes(inputs_, request), request.config.head_size),
      rehearser_(model, readers_, request.given) {
  size_t bytes = 0;
  const auto count_weights = [&](const Graph& graph) {
    for (const Initializer& weight : graph.initializers) bytes += weight.tensor.bytes();
  };
  count_weights(model.graph);
  for_each_node(model.graph, [&](const Node& node) {
    for (const Attribute& attribute : node.attributes) {
      for (const auto& graph : attribute.graphs) count_weights(*graph);
      for (const Tensor& tensor : attribute.tensors) bytes += tensor.bytes();
    }
  });
  costly_ = bytes > kCostlyWeights;

  std::erase_if(inputs_, [&](const ValueInfo& input) { return request.given.contains(input.name); });
  std::erase_if(hints_, [&](const auto& entry) { return request.given.contains(entry.first); });
  for (const ValueInfo& input : inputs_) {
    const Hints& hints = hints_[input.name];
    const auto shape = input.type.static_shape();
    const bool is_data = is_float(input.type.dtype) && input.type.shape && input.type.shape->size() > 1;
    values_may_fail_ |= !hints.is_mask && !hints.table_rows && !is_data &&
                        !(is_float(input.type.dtype) && shape && shape->product() > kLongestShape);
  }
}

int64_t Maker::past_of(const Recipe& recipe) const {
  for (const StatePair& pair : states_.pairs()) {
    const bool tells = pair.window == 0 || !sizes_.is_pinned(pair.input);
    if (pair.axis && tells && recipe.room == 0) return sizes_.shape_of(pair.input, recipe.sizes)[*pair.axis];
  }
  return 0;
}

Shape Maker::shape_for(const ValueInfo& input, const Recipe& recipe) const {
  Shape shape = sizes_.shape_of(input.name, recipe.sizes);
  if (sizes_.is_pinned(input.name)) return shape;
  if (states_.has_cache() && states_.masks_the_past(input.name))
    shape[1] = past_of(recipe) + sizes_.shape_of(states_.tokens(), recipe.sizes)[1];
  const StatePair* state = states_.find(input.name);
  if (state != nullptr && state->axis && (state->window > 0 || recipe.room > 0))
    shape[*state->axis] = checked_add(state->window, recipe.room);
  return shape;
}

// The first open length or, without one, the shorter of the first input's leading axes, of which one is the batch.
int64_t Maker::longest_row(const Recipe& recipe) const {
  for (const Symbol& symbol : sizes_.symbols()) {
    const auto has_rows = [&](const std::string& name) { return sizes_.shape_of(name, recipe.sizes).size() > 1; };
    if (symbol.kind == Symbol::Kind::Length && std::any_of(symbol.inputs.begin(), symbol.inputs.end(), has_rows))
      return recipe.sizes.at(symbol.name);
  }
  int64_t rows = -1;
  for (const ValueInfo& input : inputs_) {
    if (hints_.at(input.name).is_lengths) rows = shape_for(input, recipe).product();
  }
  for (const ValueInfo& input : inputs_) {
    const Shape shape = shape_for(input, recipe);
    if (shape.size() > 1) return shape[0] == rows ? shape[1] : shape[0];
  }
  return 0;
}

Value Maker::make_value(const ValueInfo& input, const Type& type, const Shape& shape, const Recipe& recipe,
                        int64_t longest, Random& random, std::string& how) const {
  const Type element = type.element ? *type.element : Type{};
  const auto make_element = [&](const Shape& of) {
    return make_value(input, element, of, recipe, longest, random, how);
  };
  if (type.kind == Type::Kind::Optional) return make_element(shape);
  if (type.kind == Type::Kind::Sequence)
    return Value::sequence({make_element(shape), make_element(shape), make_element(shape)});
  if (type.kind == Type::Kind::Map) {
    const Tensor keys = type.dtype == DType::String ? Tensor::of<std::string>({2}, {"a", "b"})
                                                    : Tensor::of<int64_t>({2}, {0, 1}).cast(type.dtype);
    return Value::map(keys, make_element({2}).tensor());
  }
  if (type.dtype == DType::Undefined || is_complex(type.dtype))
    fail("the input '{}' of type {} cannot be generated", input.name, type.dtype);
  if (states_.find(input.name) != nullptr && (recipe.empty_state || shape.product() == 0)) {
    how = shape.product() == 0 ? "an empty cache" : "a state of zeros";
    return Tensor::zeros(type.dtype, shape);
  }
  Style style = recipe.style;
  if (recipe.ordinary.contains(input.name)) style.range = Style::Range::Ordinary;
  // A decoder goes on from its last token, so it is padded on the left, unless it knows only each row's length.
  if (states_.has_cache() && states_.masks_the_past(input.name) && style.padding == Padding::ByTurns)
    style.padding = shape[0] == 1 || states_.slides() ? Padding::None
                    : states_.counts_its_mask()       ? Padding::Shorter
                                                      : Padding::Left;
  Hints hints = hints_.at(input.name);
  hints.is_mask |= states_.masks_the_past(input.name);
  Filled filled = fill(type.dtype, shape, hints, style, longest, random);
  how = std::move(filled.how);
  const auto change = recipe.changes.find(input.name);
  if (change == recipe.changes.end() || type.dtype == DType::String) return filled.tensor;
  const auto [scale, shift] = change->second;
  Tensor values = filled.tensor.as<double>().clone();
  for (double& x : values.span<double>()) x = std::clamp(scale * x + shift, lowest(type.dtype), highest(type.dtype));
  how = scale == 0 ? fmt::format("{}", shift) : fmt::format("{}, times {:g} plus {:g}", how, scale, shift);
  return values.narrowed();
}

Generated Maker::make(const Recipe& recipe) const {
  Generated set{request_.given};
  const int64_t longest = longest_row(recipe);
  for (const ValueInfo& input : inputs_) {
    Random random(recipe.seed, set.choices.size());
    Value& value = set.feeds[input.name] =
        make_value(input, input.type, shape_for(input, recipe), recipe, longest, random, set.choices[input.name]);
    if (states_.has_cache() && states_.masks_the_past(input.name)) value = states_.fitted_mask(value.tensor());
    if (recipe.empty_state && states_.find(input.name) != nullptr) set.derived.insert(input.name);
  }
  Feeds kept = request_.given;
  for (const auto& [name, change] : recipe.changes) kept[name];
  for (const std::string& name : states_.set_counters(set.feeds, past_of(recipe), kept)) {
    set.choices[name] = "what follows from the tokens";
    set.derived.insert(name);
  }
  return set;
}

Made Maker::attempt(const Recipe& recipe, const Ceiling* ceiling) {
  Made made{recipe};
  try {
    made.set = make(recipe);
    made.rehearsal = rehearser_.run(made.set.feeds, recipe.sizes, ceiling);
  } catch (const Error& e) {
    made.rehearsal.error = e.what();
  } catch (const LimitError& e) {
    if (e.limit() != Limit::TensorSize) throw;
    made.rehearsal = {.error = e.what(), .too_large = std::current_exception()};
  }
  costly_ |= made.ran() && made.rehearsal.bytes > kCostlyTensors;
  if (!made.ran()) remember(made);
  return made;
}

void Maker::remember(const Made& failed) {
  const Rehearsal& rehearsal = failed.rehearsal;
  if (!rehearsal.whole && (!best_guess_ || rehearsal.progress > best_guess_->rehearsal.progress)) best_guess_ = failed;
  met_overhang_ |= rehearsal.overhangs;
  if (!first_failure_) first_failure_ = rehearsal;
  if (rehearsal.too_large) return;
  fails_alike_ &=
      rehearsal.progress == first_failure_->progress && differ_in_batch_alone(rehearsal.shapes, first_failure_->shapes);
}

void Maker::give_up() const {
  const Rehearsal& failure = *first_failure_;
  if (failure.too_large) std::rethrow_exception(failure.too_large);
  if (failure.progress == 0 && failure.shapes.empty()) fail("{}", failure.error);
  if (!request_.given.empty() || !request_.shapes.empty())
    fail("the model does not run on inputs of the given shapes: {}", failure.error);
  if (fails_alike_ && !values_may_fail_) fail("the model is invalid, since no input can run it: {}", failure.error);
  fail("no generated inputs fit the model ({}); {}", failure.error,
       fails_alike_ ? "unless it is invalid, give real ones with --inputs"
                    : "give their shapes with --shape, or real ones with --inputs");
}

std::vector<Recipe> Maker::other_fillings(const Recipe& recipe) const {
  std::vector<Recipe> others;
  const auto add = [&](size_t filling, Padding padding) {
    if (filling == recipe.style.filling && padding == recipe.style.padding) return;
    Recipe& other = others.emplace_back(recipe);
    other.style.filling = filling;
    other.style.padding = padding;
  };
  // A row whose first tokens see nothing but padding may be NaN by the model's own doing.
  const bool masks = std::any_of(hints_.begin(), hints_.end(), [](const auto& entry) { return entry.second.is_mask; });
  if (masks && recipe.style.padding != Padding::None) add(recipe.style.filling, Padding::Right);
  if (masks) add(recipe.style.filling, Padding::None);
  for (size_t filling = 0; filling < Style::kFillings; ++filling) add(filling, recipe.style.padding);
  if (masks) add(recipe.style.filling, Padding::All);
  return others;
}

std::optional<Made> Maker::repaired(const Recipe& recipe, bool grow) {
  int tries = costly_ ? kMostCostlyRepairs : kMostRepairs;
  Made best = attempt(recipe);
  while (!best.ran()) {
    std::vector<Recipe> candidates;
    for (Assignment& sizes : sizes_.repairs(best.recipe.sizes, best.rehearsal, grow))
      candidates.emplace_back(best.recipe).sizes = std::move(sizes);
    // Other values may be all that it takes, and cost no size.
    const std::vector<Recipe> fillings = values_may_fail_ ? other_fillings(best.recipe) : std::vector<Recipe>();
    candidates.insert(candidates.begin(), fillings.begin(), fillings.end());
    const size_t before = best.rehearsal.progress;
    for (const Recipe& candidate : candidates) {
      if (--tries < 0) return std::nullopt;
      Made made = attempt(candidate);
      if (!made.ran() && made.rehearsal.progress <= before) continue;
      best = std::move(made);
      break;
    }
    if (!best.ran() && best.rehearsal.progress == before) return std::nullopt;
  }
  return best;
}

std::optional<Made> Maker::first_solved(const Recipe& recipe) {
  std::optional<Made> made = solved(recipe);
  if (made || !met_overhang_) return made;
  rehearser_.allow_overhanging_windows();
  first_failure_.reset();
  fails_alike_ = true;
  return solved(recipe);
}

std::optional<Made> Maker::solved(const Recipe& recipe) {
  if (std::optional<Made> made = repaired(recipe)) return made;
  std::set<Assignment> tried{recipe.sizes};
  for (const Assignment& sizes : sizes_.customary()) {
    if (!tried.insert(sizes).second) continue;
    Recipe plain = recipe;
    plain.sizes = sizes;
    std::vector<Recipe> candidates = values_may_fail_ ? other_fillings(plain) : std::vector<Recipe>();
    candidates.insert(candidates.begin(), plain);
    for (const Recipe& candidate : candidates) {
      Made made = attempt(candidate);
      if (!made.ran()) continue;
      // As much of the batch as can be had: all that is 1, or all that is called so.
      Recipe wider = candidate;
      int64_t batch = 1;
      for (const Symbol& symbol : sizes_.symbols())
        batch = symbol.kind == Symbol::Kind::Batch ? recipe.sizes.at(symbol.name) : batch;
      for (const Symbol& symbol : sizes_.symbols())
        wider.sizes[symbol.name] += sizes.at(symbol.name) == 1 ? batch - 1 : 0;
      for (const Assignment& wide : {Assignment(wider.sizes), sizes_.with(sizes, Symbol::Kind::Batch, batch)}) {
        wider.sizes = wide;
        if (wide == sizes) continue;
        if (Made other = attempt(wider); other.ran()) return other;
      }
      return made;
    }
  }
  return std::nullopt;
}

// What makes the outputs useless, or null.
const char* Maker::flaw_of(const Made& made) {
  const Value outputs = Value::sequence(made.rehearsal.outputs);
  bool finite = true;
  bool varied = false;
  for_each_tensor(outputs, [&](const Tensor& tensor) {
    if (!is_float(tensor.dtype())) return;
    finite &= all_finite(tensor);
    const Tensor first = tensor.view(0, {finite ? std::min<int64_t>(tensor.size(), 64) : 0}).as<double>();
    varied |= std::set<double>(first.span<double>().begin(), first.span<double>().end()).size() > 32;
  });
  if (!finite) return "NaN or infinite";
  // A second run is not worth its time for a large model whose outputs are plainly alive.
  if (inputs_.empty() || (varied && costly_) || !request_.given.empty()) return nullptr;
  Recipe other = made.recipe;
  other.seed = ~other.seed;
  return identical(outputs, Value::sequence(attempt(other).rehearsal.outputs)) ? "constant" : nullptr;
}

Made Maker::enlivened(Made made) {
  const char* flaw = made.rehearsal.whole ? flaw_of(made) : nullptr;
  if (flaw == nullptr) return made;
  for (const Recipe& recipe : other_fillings(made.recipe)) {
    if (make(recipe).choices == made.set.choices) continue;
    Made other = attempt(recipe);
    if (!other.ran() || flaw_of(other) != nullptr) continue;
    other.set.notes.push_back(
        fmt::format("The first inputs that were tried made the outputs {}, so these are others.", flaw));
    return other;
  }
  made.set.notes.push_back(fmt::format(
      "All the inputs that were tried made the outputs {}, which proves little. Pass real ones with --inputs.", flaw));
  return made;
}

}  // namespace lockstep::inputs
