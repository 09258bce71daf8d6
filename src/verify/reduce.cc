#include "verify/reduce.h"

#include <algorithm>
#include <set>

#include "core/limits.h"
#include "model/schema.h"
#include "verify/compare.h"
#include "verify/minimize.h"
#include "verify/oracle.h"

namespace lockstep {
namespace {

// Visits the feeds and the initializers.
void for_each_tensor(Case& given, FunctionRef<void(const std::string&, Tensor&)> visit) {
  for (auto& [name, value] : given.feeds) {
    if (value.is_tensor()) visit(name, value.tensor());
  }
  for (Initializer& weight : given.model.graph.initializers) visit(weight.name, weight.tensor);
}

// A short list of small integers is a shape, axes or pads, and part of the model's structure rather than its data.
bool is_structure(const Tensor& tensor) {
  if (tensor.size() == 0 || (tensor.dtype() == DType::Bool && tensor.size() == 1)) return true;
  return tensor.dtype() == DType::Int64 && tensor.rank() <= 1 && tensor.size() <= 8;
}

// A lone weight with one significant digit, such as an exponent or an epsilon, belongs to the formula. With another
// value the case might still fail, but for another reason.
bool is_formula(const Tensor& weight) {
  if (weight.size() != 1 || !(is_float(weight.dtype()) || is_integer(weight.dtype()))) return false;
  const auto value = weight.item<double>();
  const double digit = std::strtod(fmt::format("{:.0e}", value).c_str(), nullptr);
  return value == (is_float(weight.dtype()) ? round_to(weight.dtype(), digit) : digit);
}

Tensor cropped(const Tensor& tensor, size_t axis, int64_t size, bool from_end) {
  Shape shape = tensor.shape();
  const int64_t inner = shape.product(axis + 1);
  const int64_t old_size = std::exchange(shape[axis], size);
  Tensor result = tensor.like(shape);
  for (int64_t o = 0, outer = shape.product(0, axis); o < outer; ++o) {
    copy_elements(tensor, (o * old_size + (from_end ? old_size - size : 0)) * inner, result, o * size * inner,
                  size * inner);
  }
  return result;
}

// Seeded numbers with the tensor's signs. With `own_scale` they also have its size, to the nearest power of two.
Tensor synthetic(const Tensor& tensor, uint64_t seed, bool own_scale) {
  Random random(seed);
  if (tensor.dtype() == DType::String) {
    Tensor words(DType::String, tensor.shape());
    for (std::string& word : words.span<std::string>()) word = std::string(1, static_cast<char>('a' + random.below(4)));
    return words;
  }
  if (is_complex(tensor.dtype())) return Tensor::zeros(tensor.dtype(), tensor.shape());
  Tensor values = tensor.as<double>().clone();
  const auto all = values.span<double>();
  const bool negative = std::any_of(all.begin(), all.end(), [](double x) { return x < 0; });
  const double largest = largest_magnitude(values);
  const double scale = own_scale && largest > 0 ? std::exp2(std::floor(std::log2(largest))) : 2;
  for (double& x : all) {
    if (!std::isfinite(x)) continue;  // These tell nothing of the model, and are often the point.
    const double share = static_cast<double>(1 + random.below(16)) / 16;
    x = (negative && random.bits() % 2 == 0 ? -share : share) * scale;
    if (tensor.dtype() == DType::Bool) x = share > 0.5 ? 1 : 0;
    if (is_integer(tensor.dtype()))
      x = std::clamp(std::round(x * (own_scale ? 2 : 1)), negative ? -largest : 0, largest);
  }
  return values.narrowed();
}

class Reducer {
 public:
  Reducer(const Case& given, FunctionRef<bool(const Case&)> fails)
      : best_(given), fails_(fails), checked_(!checker_complaint(given.model)) {}

  Reduced run() && {
    shrink_nodes();
    adopt(best_);  // With static types, if it still fails then.
    for_each_tensor(best_, [&](const std::string& name, Tensor& tensor) {
      if (!is_structure(tensor)) original_.insert(name);
    });
    for (const Initializer& weight : best_.model.graph.initializers) {
      if (is_formula(weight.tensor)) original_.erase(weight.name);
    }
    replace_values();
    shrink_shapes();
    replace_values();
    simplify_values();

    Reduced result{std::move(best_), {original_.begin(), original_.end()}};
    for_each_node(result.smallest.model.graph,
                  [&](const Node& node) { note_attributes(node, result.original_values); });
    for (const Function& function : result.smallest.model.functions) {
      for_each_node(function.body, [&](const Node& node) { note_attributes(node, result.original_values); });
    }
    for (const auto& [name, value] : result.smallest.feeds) {
      if (!value.is_tensor() && !value.is_none()) result.original_values.push_back(name);
    }
    return result;
  }

 private:
  // Weights also hide in attributes: of trees, of Constant nodes, and in subgraphs.
  static void note_attributes(const Node& node, std::vector<std::string>& names) {
    for (const Attribute& attribute : node.attributes) {
      const bool tensors = !std::all_of(attribute.tensors.begin(), attribute.tensors.end(), is_structure);
      const bool weights = std::any_of(attribute.graphs.begin(), attribute.graphs.end(),
                                       [](const auto& graph) { return !graph->initializers.empty(); });
      if (tensors || weights || attribute.floats.size() > 1 || attribute.strings.size() > 1) {
        names.push_back(fmt::format("{} of {}", attribute.name, describe(node)));
      }
    }
  }

  bool adopt(const Case& candidate) {
    const std::optional<Case> typed = with_static_types(candidate);
    if (!typed || (checked_ && checker_complaint(typed->model)) || !fails_(*typed)) return false;
    best_ = *typed;
    return true;
  }

  void shrink_nodes() {
    if (best_.model.graph.nodes.size() < 2) return;
    const Case whole = best_;
    const Slicer slicer(whole.model);
    const Feeds values = trace(whole);
    minimize(slicer.all(), [&](const NodeSet& nodes) {
      try {
        return adopt(cut_case(slicer, nodes, Slicer::Expose::Boundary, values));
      } catch (const Error&) {
        return false;  // It reads a value that the oracle cannot compute.
      }
    });
  }

  void replace_values() {
    for (const bool own_scale : {false, true}) {
      const auto replace = [&](const std::set<std::string>& names) {
        Case candidate = best_;
        uint64_t seed = 0;
        for_each_tensor(candidate, [&](const std::string& name, Tensor& tensor) {
          ++seed;
          if (names.contains(name)) tensor = synthetic(tensor, seed, own_scale);
        });
        if (!adopt(candidate)) return false;
        std::erase_if(original_, [&](const std::string& name) { return names.contains(name); });
        return true;
      };
      const std::set<std::string> left = original_;
      if (left.empty() || replace(left) || left.size() == 1) continue;
      for (const std::string& name : left) replace({name});
    }
  }

  // Which axes must shrink together is not known, so each set of axes of one size is tried, the largest sets first.
  void shrink_shapes() {
    constexpr int kMostTries = 400;
    int tries = 0;
    for (bool shrunk = true; shrunk && tries < kMostTries;) {
      std::map<int64_t, std::vector<Axis>, std::greater<>> by_size;
      for_each_tensor(best_, [&](const std::string& name, Tensor& tensor) {
        for (size_t axis = 0; !is_structure(tensor) && axis < tensor.shape().size(); ++axis) {
          if (tensor.shape()[axis] > 1) by_size[tensor.shape()[axis]].push_back({name, axis});
        }
      });
      shrunk = false;
      for (const auto& [size, axes] : by_size) {
        for (const std::vector<Axis>& together : groupings(axes)) {
          if (tries >= kMostTries || !shrink_axes(together, size, tries)) continue;
          shrunk = true;
          break;
        }
      }
    }
  }

  using Axis = std::pair<std::string, size_t>;

  static std::vector<std::vector<Axis>> groupings(const std::vector<Axis>& axes) {
    constexpr size_t kMostToCombine = 5;
    std::vector<std::vector<Axis>> groups{axes};
    if (axes.size() > kMostToCombine) {
      for (const Axis& axis : axes) groups.push_back({axis});
      return groups;
    }
    for (unsigned mask = (1U << axes.size()) - 2; mask > 0; --mask) {
      groups.emplace_back();
      for (size_t i = 0; i < axes.size(); ++i) {
        if (((mask >> i) & 1) != 0) groups.back().push_back(axes[i]);
      }
    }
    return groups;
  }

  bool shrink_axes(const std::vector<Axis>& axes, int64_t size, int& tries) {
    const std::set<int64_t> targets{1, std::min<int64_t>(2, size - 1), std::min<int64_t>(4, size - 1), size / 2,
                                    size - (size <= 8 ? 1 : 2)};
    for (const int64_t target : targets) {
      for (const bool from_end : {false, true}) {
        Case candidate = best_;
        for_each_tensor(candidate, [&](const std::string& name, Tensor& tensor) {
          for (const auto& [owner, axis] : axes) {
            if (owner == name) tensor = cropped(tensor, axis, target, from_end);
          }
        });
        if (!with_static_types(candidate)) follow_size(candidate, size, target);
        if (!with_static_types(candidate)) break;
        ++tries;
        if (adopt(candidate)) return true;
      }
    }
    return false;
  }

  // Changes the size where the model spells it out: in a shape, or as a convolution's groups.
  static void follow_size(Case& candidate, int64_t size, int64_t target) {
    for_each_tensor(candidate, [&](const std::string&, Tensor& tensor) {
      if (!is_structure(tensor) || tensor.dtype() != DType::Int64) return;
      tensor = tensor.clone();
      std::replace(tensor.span<int64_t>().begin(), tensor.span<int64_t>().end(), size, target);
    });
    for (Node& node : candidate.model.graph.nodes) {
      for (Attribute& attribute : node.attributes) {
        if (attribute.name == "group" || attribute.name == "kernel_shape")
          std::replace(attribute.ints.begin(), attribute.ints.end(), size, target);
      }
    }
  }

  // Whole numbers read best.
  void simplify_values() {
    std::vector<std::string> names;
    for_each_tensor(best_, [&](const std::string& name, Tensor& tensor) {
      if (is_float(tensor.dtype()) && tensor.size() > 1) names.push_back(name);
    });
    for (const std::string& chosen : names) {
      Case candidate = best_;
      for_each_tensor(candidate, [&](const std::string& name, Tensor& tensor) {
        if (name != chosen) return;
        Tensor whole = tensor.as<double>().clone();
        for (double& x : whole.span<double>()) x = std::copysign(std::ceil(std::fabs(x)), x);
        tensor = whole.narrowed();
      });
      adopt(candidate);
    }
  }

  Case best_;
  FunctionRef<bool(const Case&)> fails_;
  bool checked_;  // Whether the given case passes the checker.
  std::set<std::string> original_;
};

}  // namespace

std::optional<Case> with_static_types(Case given) try {
  Graph& graph = given.model.graph;
  graph.value_infos.clear();
  const auto retype = [](ValueInfo& info, const Value& value) {
    if (value.is_tensor() && info.type.kind != Type::Kind::Optional) info.type = Type::of(value);
  };
  for_each_tensor(given, [&](const std::string& name, Tensor& tensor) {
    for (ValueInfo& input : graph.inputs) {
      if (input.name == name) retype(input, tensor);
    }
  });
  const Oracle oracle(given, {});
  for (const auto& [index, refusal] : oracle.refusals()) {
    if (!refusal.unsupported) return std::nullopt;
  }
  for (size_t k = 0; k < graph.outputs.size(); ++k) {
    if (graph.outputs[k].type.kind == Type::Kind::Unknown) graph.outputs[k].type = Type::of(oracle.outputs()[k]);
    graph.outputs[k].type.shape.reset();
    retype(graph.outputs[k], oracle.outputs()[k]);
  }
  return given;
} catch (const Error&) {
  return std::nullopt;
} catch (const LimitError&) {
  return std::nullopt;
}

Reduced reduce(const Case& given, FunctionRef<bool(const Case&)> fails) { return Reducer(given, fails).run(); }

}  // namespace lockstep
