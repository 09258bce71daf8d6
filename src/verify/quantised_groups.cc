#include "verify/quantised_groups.h"

#include "model/schema.h"
#include "verify/compare.h"
#include "verify/trace.h"

namespace lockstep {
namespace {

// An integer operator rounds its sum once, by half a step. Its multiplier and its bias are fixed-point numbers, and
// their error sends a few results over one more edge.
constexpr double kMostSteps = 1.5;
constexpr double kFarSteps = 0.75;
constexpr double kFarShare = 1.0 / 8;
// A truncation is off by half a step in the mean, and a wrong zero point by a whole one.
constexpr double kMostBias = 1.0 / 8;
constexpr double kThreeSigmas = 0.87;  // Of one rounding.
constexpr int64_t kGroupSamples = 1 << 14;

std::unique_ptr<Kernel> kernel_of(Node& node, const Window& window) {
  resolve(node, window.slicer.model().opsets);
  std::unique_ptr<Kernel> kernel = Registry::builtin().make(node);
  if (!kernel) unsupported("Lockstep has no operator {}", node.op_type);
  return kernel;
}

// The values that the grid of a quantiser or a dequantiser has for each element of a tensor.
struct Grid {
  Tensor lowest, highest;  // In float64.
  double steps = 0;        // Between the two.

  double step(int64_t i) const { return std::fabs(highest.data<double>()[i] - lowest.data<double>()[i]) / steps; }
  double clamp(int64_t i, double x) const {
    const auto [low, high] = std::minmax(lowest.data<double>()[i], highest.data<double>()[i]);
    return std::clamp(x, low, high);
  }
};

// Whether the errors, in steps, are those of rounding to a grid.
bool is_rounding(const Grid& grid, const Comparison& values) {
  const auto error = [&](int64_t i) {
    // The device may show a value that the quantiser is about to clamp, or the end of the grid in its place.
    const double plain = values.error(i) == 0 ? 0 : values.got(i) - values.right(i);
    const double clamped = values.got(i) - grid.clamp(i, values.right(i));
    return (std::fabs(plain) < std::fabs(clamped) || plain == 0 ? plain : clamped) / grid.step(i);
  };
  for (int64_t i = 0; i < values.size(); ++i) {
    if (!(std::fabs(error(i)) <= kMostSteps)) return false;
  }
  // Equal values are rounded alike, and so count once. What saturates is not rounded at all.
  std::set<std::pair<double, double>> errors;
  for (const int64_t i : evenly_spaced(values.size(), kGroupSamples)) {
    if (grid.clamp(i, values.right(i)) == values.right(i) || std::fabs(error(i)) > kFarSteps)
      errors.emplace(values.right(i), error(i));
  }
  const auto count = static_cast<double>(errors.size());
  double sum = 0;
  double far = 0;
  for (const auto& [right, steps] : errors) {
    sum += steps;
    far += std::fabs(steps) > kFarSteps ? 1 : 0;
  }
  return far <= 1 + kFarShare * count && std::fabs(sum) <= kMostBias * count + kThreeSigmas * std::sqrt(count);
}

// The neighbourhood of a node in its window.
class Group {
 public:
  explicit Group(const Window& window) : window_(window), slicer_(window.slicer) {}

  // Of a node that reads the result of a quantiser through a dequantiser.
  bool is_right_without_grids(size_t index) const {
    Node node = slicer_.node(index);
    std::vector<Value> got;
    for (const std::string& name : node.outputs) got.push_back(value(name));
    Feeds unrounded;
    for (const std::string& name : node.inputs) {
      if (const std::optional<Tensor> before = before_rounding(name)) unrounded[name] = *before;
    }
    const std::unique_ptr<Kernel> kernel = kernel_of(node, window_);
    const auto is_right_on = [&](const Feeds& changed) {
      return judge_node(OracleCall(node, *kernel, inputs_of(node, changed)), got).verdict == Verdict::Ok;
    };
    if (unrounded.empty()) return false;
    return is_right_on(unrounded) || (unrounded.size() > 1 && std::ranges::any_of(unrounded, [&](const auto& one) {
                                        return is_right_on({one});
                                      }));
  }

  bool is_rounded_as_a_group(size_t index) const {
    const Node& node = slicer_.node(index);
    if (node.outputs.size() != 1) return false;
    if (!quantises(index)) {
      const std::optional<size_t> end = quantiser_after(index);
      const std::optional<Grid> grid = end && starts_at_dequantisers(index) ? grid_of(*end) : std::nullopt;
      return grid && fits(*grid, value(node.outputs[0]), exact(index));
    }
    const std::optional<Grid> grid = grid_of(index);
    if (!grid || mismatch_in_form(value(node.outputs[0]), exact(index))) return false;
    const Tensor got = decoded(index, value(node.outputs[0]).tensor());
    if (fits(*grid, got, value(node.inputs[0]))) return true;
    // The integer operator need not have made its result from the floats that were shown beside it.
    const std::optional<size_t> source = source_of(node.inputs[0]);
    return source && starts_at_dequantisers(*source) && fits(*grid, got, exact_from_dequantisers(*source));
  }

  // The least and the greatest value of each element, for a dequantiser that undoes a quantiser.
  std::optional<std::pair<Tensor, Tensor>> clamp_of(size_t dequantiser) const {
    const Node& node = slicer_.node(dequantiser);
    if (!node.has_output(0) || !before_rounding(node.outputs[0])) return std::nullopt;
    const Grid grid = *grid_of(*source_of(node.inputs[0]));
    const DType type = value(node.outputs[0]).tensor().declared();
    return std::pair(grid.lowest.cast(type), grid.highest.cast(type));
  }

 private:
  static bool fits(const Grid& grid, const Value& got, const Value& right) {
    const auto is_alike = [&](const Value& each) {
      return each.is_tensor() && is_float(each.tensor().declared()) && each.tensor().shape() == grid.lowest.shape();
    };
    return is_alike(got) && is_alike(right) &&
           is_rounding(grid, Comparison(got.tensor().cast(DType::Float64), right.tensor().cast(DType::Float64)));
  }

  Value value(const std::string& name) const {
    if (const auto found = window_.values.find(name); found != window_.values.end()) return found->second;
    const Tensor* weight = slicer_.initializer(name);
    return weight != nullptr ? Value(*weight) : Value();
  }

  std::vector<Value> inputs_of(const Node& node, const Feeds& changed) const {
    std::vector<Value> inputs;
    for (const std::string& name : node.inputs)
      inputs.push_back(changed.contains(name) ? changed.at(name) : value(name));
    return inputs;
  }

  Value run(Node node, const Feeds& changed) const {
    const std::unique_ptr<Kernel> kernel = kernel_of(node, window_);
    return OracleCall(node, *kernel, inputs_of(node, changed)).outputs()[0];
  }
  Value exact(size_t index) const { return run(slicer_.node(index), {}); }

  // The same, but through an activation that is part of the group.
  Value exact_from_dequantisers(size_t index) const {
    const Node& node = slicer_.node(index);
    const std::optional<size_t> source = source_of(node.inputs[0]);
    if (!source || role(*source) == Role::Dequantizes) return exact(index);
    return run(node, {{node.inputs[0], exact(*source)}});
  }

  Role role(size_t index) const try {
    Node node = slicer_.node(index);
    return kernel_of(node, window_)->role(0);
  } catch (const Error&) {
    return Role::Computes;
  }

  bool is_inside(size_t index) const { return std::ranges::binary_search(window_.nodes, index); }

  // The node of the window that makes a tensor, unless that has been found wrong.
  std::optional<size_t> source_of(const std::string& name) const {
    const std::optional<size_t> source = slicer_.producer(name);
    return source && is_inside(*source) && !window_.uncleared.contains(*source) ? source : std::nullopt;
  }

  // Whether it puts floats on a grid whose scale is its second input.
  bool quantises(size_t index) const {
    const Node& node = slicer_.node(index);
    const Value x = node.has_input(1) ? value(node.inputs[0]) : Value();
    return x.is_tensor() && is_float(x.tensor().declared()) && role(index) == Role::Quantizes;
  }

  // One such as Relu or Clip, which a device folds into the range of the operator before it.
  bool is_activation(size_t index) const {
    const Node& node = slicer_.node(index);
    const auto is_bound = [&](const std::string& name) {
      return name.empty() || (slicer_.is_constant(name) && value(name).is_tensor() && value(name).tensor().size() == 1);
    };
    return role(index) == Role::PassesErrors && std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_bound);
  }

  // Whether each float that it reads is a constant or comes from a dequantiser, as one at least does.
  bool reads_dequantisers(size_t index) const {
    bool any = false;
    for (const std::string& name : slicer_.node(index).inputs) {
      const Value input = value(name);
      if (!input.is_tensor() || !is_float(input.tensor().declared())) continue;
      const std::optional<size_t> source = source_of(name);
      const bool decoded = source && role(*source) == Role::Dequantizes;
      if (!decoded && !slicer_.is_constant(name)) return false;
      any |= decoded;
    }
    return any;
  }

  bool starts_at_dequantisers(size_t index) const {
    if (reads_dequantisers(index)) return true;
    const std::optional<size_t> source = is_activation(index) ? source_of(slicer_.node(index).inputs[0]) : std::nullopt;
    return source && reads_dequantisers(*source);
  }

  // The quantiser that ends the node's group. A float that anything else reads is no part of one.
  std::optional<size_t> quantiser_after(size_t index, bool through_activation = true) const {
    const std::string& name = slicer_.node(index).outputs[0];
    const NodeSet& readers = slicer_.readers(name);
    if (slicer_.is_output(name) || readers.empty() || !std::ranges::all_of(readers, [&](size_t reader) {
          return is_inside(reader) && slicer_.node(reader).inputs[0] == name;
        }))
      return std::nullopt;
    if (std::ranges::all_of(readers, [&](size_t reader) { return quantises(reader); })) return readers[0];
    const bool goes_on = through_activation && readers.size() == 1 && is_activation(readers[0]);
    return goes_on ? quantiser_after(readers[0], false) : std::nullopt;
  }

  // What these integers stand for on the grid of a quantiser.
  Tensor decoded(size_t quantiser, const Tensor& codes) const {
    Node node = slicer_.node(quantiser);
    node.op_type = "DequantizeLinear";
    node.inputs[0] = node.outputs[0];
    std::erase_if(node.attributes,
                  [](const Attribute& each) { return each.name != "axis" && each.name != "block_size"; });
    return run(node, {{node.inputs[0], codes}}).tensor().cast(DType::Float64);
  }

  // Nothing unless its integers have 8 or 16 bits, as those of such devices do.
  std::optional<Grid> grid_of(size_t quantiser) const {
    const Value codes = value(slicer_.node(quantiser).outputs[0]);
    const DType type = codes.is_tensor() ? codes.tensor().declared() : DType::Undefined;
    if (type != DType::UInt8 && type != DType::Int8 && type != DType::UInt16 && type != DType::Int16)
      return std::nullopt;
    const auto end = [&](double code) {
      Tensor filled(DType::Float64, codes.tensor().shape());
      std::ranges::fill(filled.span<double>(), code);
      return decoded(quantiser, filled.cast(type));
    };
    return Grid{end(lowest(type)), end(highest(type)), highest(type) - lowest(type)};
  }

  // For the result of a dequantiser: what its quantiser was given, clamped to their grid.
  std::optional<Tensor> before_rounding(const std::string& name) const {
    const std::optional<size_t> dequantiser = source_of(name);
    if (!dequantiser || role(*dequantiser) != Role::Dequantizes) return std::nullopt;
    const std::optional<size_t> quantiser = source_of(slicer_.node(*dequantiser).inputs[0]);
    const std::optional<Grid> grid = quantiser && quantises(*quantiser) ? grid_of(*quantiser) : std::nullopt;
    if (!grid) return std::nullopt;
    if (!value(name).is_tensor()) return std::nullopt;
    const Tensor shown = value(name).tensor().as<double>();
    Tensor before = value(slicer_.node(*quantiser).inputs[0]).tensor().as<double>().clone();
    if (before.shape() != shown.shape() || before.declared() != shown.declared()) return std::nullopt;
    for (int64_t i = 0; i < before.size(); ++i) {
      double& x = before.data<double>()[i];
      x = grid->clamp(i, x);
      // A pair with two scales or two zero points changes the numbers, and may not be passed over.
      if (!(std::fabs(x - shown.data<double>()[i]) <= kFarSteps * grid->step(i))) return std::nullopt;
    }
    return before.narrowed();
  }

  const Window& window_;
  const Slicer& slicer_;
};

std::optional<Judgement> explained_if(FunctionRef<bool()> test, Judgement seen, const char* reason) try {
  if (seen.kind == Reason::Form || !test()) return std::nullopt;
  Account account = seen.account;
  account.explained += std::exchange(account.wrong, 0);
  seen.kind = Reason::Requantising;
  seen.reason = reason;
  return seen.settle(account);
} catch (const Error&) {
  return std::nullopt;  // A neighbour is no node that the oracle runs.
}

}  // namespace

std::optional<Judgement> explain_by_skipped_grids(const Window& window, size_t index, const Judgement& seen) {
  return explained_if([&] { return Group(window).is_right_without_grids(index); }, seen, kSkippedGrid);
}

std::optional<Judgement> explain_by_integer_group(const Window& window, size_t index, const Judgement& seen) {
  return explained_if([&] { return Group(window).is_rounded_as_a_group(index); }, seen,
                      "integer arithmetic in place of quantised nodes");
}

bool is_absent_from_whole_group(const Search& search, const NodeSet& nodes, const Feeds& values,
                                const std::string& tensor, const Value& got, Runtime& runtime) try {
  constexpr double kFewestMoved = 32;
  // Of the fault's own moves. A device's rounding sends some of the same elements over their edges.
  constexpr double kMostShown = 1.0 / 3;
  const Slicer& slicer = search.slicer();
  NodeSet tail;  // An activation at most, and the quantiser.
  std::string end = tensor;
  while (tail.empty() || search.role(tail.back()) != Role::Quantizes) {
    const NodeSet& readers = slicer.readers(end);
    if (tail.size() == 2 || readers.size() != 1 || slicer.is_output(end) || !slicer.node(readers[0]).has_output(0))
      return false;
    tail.push_back(readers[0]);
    end = slicer.node(readers[0]).outputs[0];
  }
  NodeSet all;
  std::ranges::set_union(nodes, tail, std::back_inserter(all));
  const Case whole = search.cut(all, values);
  Feeds faulty = values;
  faulty[tensor] = got;
  const Value foreseen = trace(search.cut(tail, faulty)).at(end);
  const Value right = trace(whole).at(end);
  const Value seen = values_of_run(whole, whole.run(runtime, {})).at(end);
  if (mismatch_in_form(seen, right) || mismatch_in_form(foreseen, right)) return false;
  const Comparison with_fault(foreseen.tensor(), right.tensor());
  const Comparison device(seen.tensor(), right.tensor());
  double moved = 0;
  double squares = 0;
  double shown = 0;
  for (int64_t i = 0; i < device.size(); ++i) {
    const double move = with_fault.got(i) - with_fault.right(i);
    moved += move != 0 ? 1 : 0;
    squares += move * move;
    shown += move * (device.got(i) - device.right(i));
  }
  return moved >= kFewestMoved && std::fabs(shown) <= kMostShown * squares;
} catch (const RuntimeFailure&) {
  return false;
} catch (const Error&) {
  return false;  // What the quantiser reads is not at hand.
} catch (const std::out_of_range&) {
  return false;  // The oracle cannot run it.
}

std::optional<Case> without_rounding(const Case& given) try {
  const Slicer slicer(given.model);
  const Window window{slicer, slicer.all(), trace(given)};
  const Group group(window);
  Case result = given;
  Graph& graph = result.model.graph;
  graph.nodes.clear();
  for (const size_t index : window.nodes) {
    const Node& node = slicer.node(index);
    const auto clamp = group.clamp_of(index);
    if (!clamp) {
      graph.nodes.push_back(node);
      continue;
    }
    const std::string& x = slicer.node(*slicer.producer(node.inputs[0])).inputs[0];
    const std::string& y = node.outputs[0];
    graph.initializers.push_back({y + "/lowest", clamp->first});
    graph.initializers.push_back({y + "/highest", clamp->second});
    graph.nodes.push_back({"Max", {x, y + "/lowest"}, {y + "/raised"}});
    graph.nodes.push_back({"Min", {y + "/raised", y + "/highest"}, {y}});
  }
  return graph.nodes.size() > slicer.size() ? std::optional(std::move(result)) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace lockstep
