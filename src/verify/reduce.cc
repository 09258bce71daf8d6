#include "verify/reduce.h"

#include <algorithm>
#include <set>

#include "core/limits.h"
#include "model/schema.h"
#include "verify/minimize.h"
#include "verify/oracle.h"
#include "verify/synthetic.h"
#include "verify/trace.h"

namespace lockstep {
namespace {

// Visits the feeds and the initializers.
void for_each_tensor(Case& given, FunctionRef<void(const std::string&, Tensor&)> visit) {
  for (auto& [name, value] : given.feeds) {
    if (value.is_tensor()) visit(name, value.tensor());
  }
  for (Initializer& weight : given.model.graph.initializers) visit(weight.name, weight.tensor);
}

// A short list of integers may be a shape, axes or pads, and is not cropped.
bool may_be_shape(const Tensor& tensor) {
  return tensor.dtype() == DType::Int64 && tensor.rank() <= 1 && tensor.size() <= 8;
}

// The sizes that the shapes of the case's feeds, weights and outputs show anyway.
std::set<int64_t> sizes_in(Case given) {
  std::set<int64_t> sizes;
  for_each_tensor(
      given, [&](const std::string&, Tensor& tensor) { sizes.insert(tensor.shape().begin(), tensor.shape().end()); });
  for (const ValueInfo& output : given.model.graph.outputs) {
    if (const auto shape = output.type.static_shape()) sizes.insert(shape->begin(), shape->end());
  }
  return sizes;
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

class Reducer {
 public:
  Reducer(const Case& given, FunctionRef<bool(const Case&)> fails)
      : best_(given), fails_(fails), checked_(!checker_complaint(given.model)) {}

  Reduced run() && {
    shrink_nodes();
    adopt(best_);  // With static types, if it still fails then.
    replace_values();
    shrink_shapes();
    replace_values();
    simplify_values();

    std::vector<std::string> labels;
    for (const auto& [number, label] : originals(Synthesizer(sizes_in(best_)))) {
      if (std::find(labels.begin(), labels.end(), label) == labels.end()) labels.push_back(label);
    }
    return {std::move(best_), std::move(labels)};
  }

 private:
  // The labels of the literals that still hold the user's data, by their numbers in the order of edit_literals.
  std::map<size_t, std::string> originals(const Synthesizer& synthesizer) {
    // Only a case that the oracle accepts is known to hold the specification's words where those belong.
    const bool valid = with_static_types(best_).has_value();
    std::map<size_t, std::string> labels;
    size_t number = 0;
    edit_literals(best_, [&](const Literal& literal, Tensor& tensor) {
      const bool trusted = valid || tensor.dtype() != DType::String;
      if (!replaced_.contains(number) && !(trusted && synthesizer.is_structure(literal, tensor)))
        labels[number] = literal.label;
      ++number;
    });
    return labels;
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
    using Style = Synthesizer::Style;
    Synthesizer synthesizer(sizes_in(best_));
    const auto replace = [&](const std::map<size_t, std::string>& chosen, Style style) {
      Case candidate = best_;
      std::vector<size_t> changed;
      size_t number = 0;
      edit_literals(candidate, [&](const Literal& literal, Tensor& tensor) {
        if (!chosen.contains(number++)) return;
        if (std::optional<Tensor> made = synthesizer.replacement(literal, tensor, style, number)) {
          tensor = std::move(*made);
          changed.push_back(number - 1);
        }
      });
      if (changed.empty() || !adopt(candidate)) return false;
      replaced_.insert(changed.begin(), changed.end());
      return true;
    };
    for (const Style style : {Style::Small, Style::OwnScale}) {
      const std::map<size_t, std::string> left = originals(synthesizer);
      if (left.empty()) return;
      if (replace(left, style) || left.size() == 1) continue;
      for (const auto& one : left) replace({one}, style);
    }
    // A key and what is looked up by it can only change together.
    for (const bool text : {false, true}) {
      std::map<size_t, std::string> left = originals(synthesizer);
      size_t number = 0;
      edit_literals(best_, [&](const Literal&, Tensor& tensor) {
        if (text ? tensor.dtype() != DType::String : !is_integer(tensor.dtype())) left.erase(number);
        ++number;
      });
      replace(left, Style::Relabelled);
    }
  }

  // Which axes must shrink together is not known, so each set of axes of one size is tried, the largest sets first.
  void shrink_shapes() {
    constexpr int kMostTries = 400;
    int tries = 0;
    for (bool shrunk = true; shrunk && tries < kMostTries;) {
      std::map<int64_t, std::vector<Axis>, std::greater<>> by_size;
      for_each_tensor(best_, [&](const std::string& name, Tensor& tensor) {
        for (size_t axis = 0; tensor.size() > 0 && !may_be_shape(tensor) && axis < tensor.shape().size(); ++axis) {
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
      if (!may_be_shape(tensor)) return;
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
  bool checked_;               // Whether the given case passes the checker.
  std::set<size_t> replaced_;  // Literals, by their numbers in the order of edit_literals.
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
