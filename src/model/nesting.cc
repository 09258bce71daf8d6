#include "model/nesting.h"

#include <algorithm>
#include <tuple>

#include "core/limits.h"

namespace lockstep {
namespace {

// What a graph comes to with its calls expanded. Counts are doubles, since they may grow exponentially.
struct Extent {
  double nodes = 0;
  int64_t graph_depth = 0;
  int64_t call_depth = 0;
  // How often each attribute of the enclosing function is put in. A graph that is passed as one is copied as often.
  std::map<std::string, double> references;

  void add(const Extent& part, double times, int64_t graphs_between, int64_t calls_between) {
    nodes += times * part.nodes;
    graph_depth = std::max(graph_depth, part.graph_depth + graphs_between);
    call_depth = std::max(call_depth, part.call_depth + calls_between);
  }
};

void check_type(const Type& type) {
  int64_t depth = 0;
  for (const Type* inner = type.element.get(); inner != nullptr; inner = inner->element.get()) ++depth;
  if (depth > limits().max_depth) exceed(Limit::Depth, fmt::format("a type nests {} deep", depth));
}

class Surveyor {
 public:
  explicit Surveyor(const Model& model) {
    for (const Function& function : model.functions) {
      functions_.try_emplace({function.domain, function.name, function.overload}, Callee{&function});
    }
  }

  // `graphs` and `calls` tell how deep this graph lies, so that our own recursion is bounded too.
  Extent survey(const Graph& graph, int64_t graphs, int64_t calls) {
    check({}, graphs, calls);
    for (const auto* infos : {&graph.inputs, &graph.outputs, &graph.value_infos}) {
      for (const ValueInfo& info : *infos) check_type(info.type);
    }
    Extent extent{.nodes = static_cast<double>(graph.nodes.size())};
    for (const Node& node : graph.nodes) {
      const Extent* called = callee_of(node, graphs, calls);
      if (called != nullptr) extent.add(*called, 1, 0, 1);
      for (const Attribute& attribute : node.attributes) add(attribute, called, extent, graphs, calls);
    }
    check(extent, graphs, calls);
    return extent;
  }

 private:
  struct Callee {
    const Function* function;
    bool entered = false;
    std::optional<Extent> extent;
  };

  static void check(const Extent& extent, int64_t graphs, int64_t calls) {
    const Limits& most = limits();
    if (graphs + extent.graph_depth > most.max_depth) exceed(Limit::Depth, "its subgraphs nest too deeply");
    if (calls + extent.call_depth > most.max_call_depth) exceed(Limit::CallDepth, "its functions nest too deeply");
    if (extent.nodes > static_cast<double>(most.max_nodes)) {
      exceed(Limit::Nodes, fmt::format("with any functions expanded it has at least {:.0f} nodes", extent.nodes));
    }
  }

  void add(const Attribute& attribute, const Extent* called, Extent& extent, int64_t graphs, int64_t calls) {
    double times = 1;
    if (called != nullptr && called->references.contains(attribute.name)) times = called->references.at(attribute.name);
    // Past this any graph with a node in it is too much, and the product stays finite.
    const auto count = [&](const std::string& name, double more) {
      extent.references[name] = std::min(extent.references[name] + more, 1e18);
    };
    if (!attribute.reference.empty()) count(attribute.reference, times);
    for (const Type& type : attribute.types) check_type(type);
    for (const auto& graph : attribute.graphs) {
      const Extent inner = survey(*graph, graphs + 1, calls);
      extent.add(inner, times, 1, 0);
      for (const auto& [name, uses] : inner.references) count(name, times * uses);
    }
  }

  const Extent* callee_of(const Node& node, int64_t graphs, int64_t calls) {
    const auto found = functions_.find({node.domain, node.op_type, node.overload});
    if (found == functions_.end()) return nullptr;
    Callee& callee = found->second;
    if (callee.extent) return &*callee.extent;
    if (std::exchange(callee.entered, true)) {
      throw LimitError(Limit::CallDepth, fmt::format("the function '{}' calls itself, which ONNX forbids, so its calls "
                                                     "nest more than any --max-call-depth allows",
                                                     node.op_type));
    }
    Extent extent = survey(callee.function->body, graphs, calls + 1);
    const Extent body = extent;
    for (const Attribute& fallback : callee.function->attributes) add(fallback, &body, extent, graphs, calls + 1);
    return &callee.extent.emplace(std::move(extent));
  }

  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, Callee> functions_;
};

}  // namespace

void edit_subgraphs(Node& node, FunctionRef<void(Graph&)> edit) {
  for (Attribute& attribute : node.attributes) {
    for (std::shared_ptr<const Graph>& shared : attribute.graphs) {
      Graph subgraph = *shared;
      edit(subgraph);
      shared = std::make_shared<const Graph>(std::move(subgraph));
    }
  }
}

size_t weight_bytes(const Graph& graph) {
  size_t bytes = 0;
  for (const Initializer& weight : graph.initializers) bytes += weight.tensor.bytes();
  for (const Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      for (const auto& inner : attribute.graphs) bytes += weight_bytes(*inner);
    }
  }
  return bytes;
}

void check_nesting(const Model& model) { Surveyor(model).survey(model.graph, 0, 0); }

}  // namespace lockstep
