#include "engine/coverage.h"

#include <algorithm>
#include <span>

#include "core/error.h"

namespace lockstep {
namespace {

struct Coverage final : Observer {
  void observe(Visit& visit) override {
    visit.run();
    if (!visit.has_bodies() || visit.iteration() == 0) return;
    BodyPath path;
    for (const Visit* step = &visit; step != nullptr; step = step->parent())
      path.emplace_back(step->index(), step->body_name());
    std::reverse(path.begin(), path.end());
    entered.insert(std::move(path));
  }

  std::set<BodyPath> entered;
};

void force(Graph& graph, std::span<const BodyPath::value_type> path) {
  if (path.empty()) return;
  const auto& [index, body_name] = path.front();
  Node& node = graph.nodes.at(index);
  if (node.op_type == "If" && node.has_input(0)) {
    node.inputs[0] = fmt::format("{}/forced/{}", node.inputs[0], path.size());
    graph.initializers.push_back(
        {node.inputs[0], Tensor::of<int64_t>({}, {body_name == "then_branch" ? 1 : 0}).cast(DType::Bool)});
  }
  for (Attribute& attribute : node.attributes) {
    if (attribute.name != body_name || attribute.graphs.empty()) continue;
    Graph body = *attribute.graphs[0];
    force(body, path.subspan(1));
    attribute.graphs[0] = std::make_shared<const Graph>(std::move(body));
  }
}

}  // namespace

Model with_branch_forced(Model model, const BodyPath& path) {
  force(model.graph, path);
  return model;
}

std::vector<std::pair<std::string, Model>> bodies_of(const Model& model, const Node& node) {
  const auto as_model = [&](Graph graph, Opsets opsets) {
    opsets.insert(model.opsets.begin(), model.opsets.end());
    return Model{std::move(graph), std::move(opsets), model.functions, model.ir_version};
  };
  if (const Function* function = model.find_function(node))
    return {{"", as_model(bind_attributes(*function, node), function->opsets)}};
  std::vector<std::pair<std::string, Model>> bodies;
  for (const Attribute& attribute : node.attributes) {
    if (!attribute.graphs.empty()) bodies.emplace_back(attribute.name, as_model(*attribute.graphs[0], {}));
  }
  return bodies;
}

std::set<BodyPath> bodies_entered(const Model& model, const Feeds& feeds) {
  std::vector<std::string> fed;
  for (const auto& [name, value] : feeds) fed.push_back(name);
  Coverage coverage;
  try {
    Program(model, {.exact = true, .optimize = false, .cache = false, .lenient = true}, fed).run(feeds, &coverage);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): what ran before the failure was still entered.
  }
  return std::move(coverage.entered);
}

}  // namespace lockstep
