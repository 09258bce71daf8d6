#include "engine/plan.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "core/limits.h"
#include "engine/optimize.h"
#include "model/nesting.h"
#include "model/schema.h"

namespace lockstep {
namespace {

// Stands in for a node that could not be planned.
class Failing final : public Kernel {
 public:
  explicit Failing(std::exception_ptr error) { error_ = std::move(error); }
  void run(Call& /*call*/) const override { std::rethrow_exception(error_); }
  Rule error_rule(const Call& /*call*/, size_t /*output*/) const override { return Rule::equal(); }

 private:
  std::exception_ptr error_;
};

class FunctionCall final : public Kernel {
 public:
  explicit FunctionCall(size_t parameters) : parameters_(parameters) {}

  void run(Call& call) const override {
    std::vector<Value> inputs;
    std::vector<Value> outputs;
    for (size_t i = 0; i < parameters_; ++i) inputs.push_back(call.value(i));
    call.run_graph("", inputs, outputs);
    for (size_t i = 0; i < outputs.size(); ++i) call.set(i, std::move(outputs[i]));
  }
  Rule error_rule(const Call& /*call*/, size_t /*output*/) const override { return Rule::equal(); }

 private:
  size_t parameters_;
};

// The names of one graph. A name that is assigned again, as loose old models do, takes a new slot.
struct Scope {
  const Scope* outer = nullptr;
  std::unordered_map<std::string, Slot> slots;

  Slot find(const std::string& name) const {
    const auto found = slots.find(name);
    if (found != slots.end()) return found->second;
    return outer != nullptr ? outer->find(name) : kNoSlot;
  }
};

// Before IR version 4 a subgraph listed its initializers after its inputs. Any earlier input is given by the node, even
// if an initializer has its name.
void settle_subgraph_inputs(Node& node) {
  for (Attribute& attribute : node.attributes) {
    for (std::shared_ptr<const Graph>& shared : attribute.graphs) {
      const std::vector<ValueInfo> required = required_inputs(*shared);
      if (required.size() == shared->inputs.size()) continue;
      Graph graph = *shared;
      while (!graph.inputs.empty() && (required.empty() || graph.inputs.back().name != required.back().name)) {
        graph.inputs.pop_back();
      }
      for (const ValueInfo& input : graph.inputs) {
        std::erase_if(graph.initializers, [&](const Initializer& weight) { return weight.name == input.name; });
      }
      shared = std::make_shared<const Graph>(std::move(graph));
    }
  }
}

class Planner {
 public:
  Planner(const Model& model, const EngineOptions& options) : model_(model), options_(options) {}

  Plan plan(const std::vector<std::string>& overridden) && {
    Graph graph = model_.graph;
    const std::set<std::string> fed(overridden.begin(), overridden.end());
    std::erase_if(graph.initializers, [&](const Initializer& weight) { return fed.contains(weight.name); });
    graph.inputs = required_inputs(graph);
    for (const std::string& name : fed) {
      const auto same = [&](const ValueInfo& input) { return input.name == name; };
      if (std::none_of(graph.inputs.begin(), graph.inputs.end(), same)) graph.inputs.push_back({name});
    }
    plan_.inputs = graph.inputs;
    plan_.main = plan_block(std::move(graph), model_.opsets, nullptr, 0);
    if (!missing_.empty() && !options_.lenient) {
      std::string list;
      for (const auto& [op, node] : missing_)
        list += fmt::format("{}{} (node '{}')", list.empty() ? "" : ", ", op, node);
      unsupported("Lockstep has no operator {}", list);
    }
    return std::move(plan_);
  }

 private:
  Slot new_slot(Value constant = {}) {
    plan_.slots.push_back(std::move(constant));
    return static_cast<Slot>(plan_.slots.size() - 1);
  }
  bool is_constant(Slot slot) const { return slot != kNoSlot && !plan_.slots[slot].is_none(); }

  static Slot find(const Scope& scope, const std::string& name) {
    const Slot slot = scope.find(name);
    if (slot == kNoSlot) fail("'{}' is not an input, an initializer or the output of an earlier node", name);
    return slot;
  }

  Block plan_block(Graph graph, const Opsets& opsets, const Scope* outer, int depth) {
    // A graph that is passed to a function lies deeper than check_nesting() sees.
    if (depth > limits().max_depth + limits().max_call_depth) exceed(Limit::Depth, "its subgraphs nest too deeply");
    if (options_.optimize && !options_.custom_kernel) {
      for (const std::string& name : outer != nullptr ? outer_names(graph) : std::vector<std::string>{}) {
        const Slot slot = outer->find(name);
        if (is_constant(slot)) graph.initializers.push_back({name, plan_.slots[slot].tensor()});
      }
      optimize(graph, opsets, model_, options_.exact);
    }

    Block block{.opsets = opsets};
    Scope scope{outer};
    const auto first_own = static_cast<Slot>(plan_.slots.size());
    for (Initializer& weight : graph.initializers) scope.slots[weight.name] = new_slot(std::move(weight.tensor));
    for (const ValueInfo& input : graph.inputs) block.inputs.push_back(scope.slots[input.name] = new_slot());
    block.steps.reserve(graph.nodes.size());
    for (Node& node : graph.nodes) block.steps.push_back(plan_step(std::move(node), opsets, scope, depth));
    for (const ValueInfo& output : graph.outputs)
      block.outputs.push_back(output.name.empty() ? new_slot() : find(scope, output.name));
    mark_last_uses(block, first_own);
    return block;
  }

  Step plan_step(Node node, const Opsets& opsets, Scope& scope, int depth) {
    Step step{.node = std::move(node), .id = step_count_++};
    Deadline::current().check();
    try {
      choose_kernel(step, opsets, scope, depth);
      for (const std::string& name : step.node.inputs)
        step.operands.push_back(name.empty() ? kNoSlot : find(scope, name));
      for (const Attribute& attribute : step.node.attributes) {
        for (const auto& graph : attribute.graphs) {
          for (const std::string& name : outer_names(*graph)) step.captures.emplace_back(name, find(scope, name));
        }
      }
    } catch (...) {
      // A runaway recursion would otherwise name the same node a hundred times.
      if (depth > 3) throw;
      rethrow_with_context(describe(step.node));
    }
    step.input_count = step.operands.size();
    for (size_t i = 0; i < std::min<size_t>(step.input_count, 64); ++i) {
      if (is_constant(step.operands[i])) step.constant |= uint64_t{1} << i;
    }
    if (options_.cache && step.constant != 0) step.cache = std::make_unique<NodeCache>();
    for (const std::string& name : step.node.outputs)
      step.operands.push_back(name.empty() ? kNoSlot : scope.slots[name] = new_slot());
    step.first_operand = plan_.operands.size();
    plan_.operands.insert(plan_.operands.end(), step.operands.begin(), step.operands.end());
    return step;
  }

  void choose_kernel(Step& step, const Opsets& opsets, const Scope& scope, int depth) {
    Node& node = step.node;
    if (options_.custom_kernel) step.kernel = options_.custom_kernel(node, opsets);
    if (step.kernel) return;
    if (const Function* function = model_.find_function(node)) return plan_call(step, *function, opsets, depth);
    settle_subgraph_inputs(node);
    try {
      if (node.version == 0) resolve(node, opsets);
      step.kernel = Registry::builtin().make(node);
    } catch (const Error&) {
      if (!options_.lenient) throw;
      step.kernel = std::make_unique<Failing>(std::current_exception());
      return;
    }
    if (!step.kernel) {
      const std::string op = node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
      missing_.emplace(op, node.label());
      const Unsupported error(fmt::format("Lockstep has no operator {} at opset {}", op, node.version));
      step.kernel = std::make_unique<Failing>(std::make_exception_ptr(error));
      return;
    }
    for (const Attribute& attribute : node.attributes) {
      if (attribute.kind != Attribute::Kind::Graph || attribute.graphs.empty()) continue;
      step.bodies.push_back(plan_block(*attribute.graphs[0], opsets, &scope, depth + 1));
      step.bodies.back().attribute = attribute.name;
    }
  }

  void plan_call(Step& step, const Function& function, const Opsets& opsets, int depth) {
    const Graph& body = function.body;
    if (step.node.inputs.size() > body.inputs.size() || step.node.outputs.size() > body.outputs.size()) {
      fail("the function has only {} inputs and {} outputs", body.inputs.size(), body.outputs.size());
    }
    Opsets own = function.opsets;
    own.insert(opsets.begin(), opsets.end());
    step.bodies.push_back(plan_block(bind_attributes(function, step.node), own, nullptr, depth + 1));
    step.kernel = std::make_unique<FunctionCall>(body.inputs.size());
  }

  // Walks backwards, so the first mention of a slot is its last use.
  void mark_last_uses(Block& block, Slot first_own) const {
    std::unordered_set<Slot> needed;
    const auto last_use = [&](Slot slot) {
      return slot >= first_own && !is_constant(slot) && needed.insert(slot).second;
    };
    block.movable.resize(block.outputs.size());
    for (size_t i = block.outputs.size(); i-- > 0;) block.movable[i] = last_use(block.outputs[i]);
    for (auto step = block.steps.rbegin(); step != block.steps.rend(); ++step) {
      for (const auto& [name, slot] : step->captures) {
        if (last_use(slot)) step->frees.push_back(slot);
      }
      for (size_t i = 0; i < step->operands.size(); ++i) {
        const Slot slot = step->operands[i];
        if (!last_use(slot)) continue;
        step->frees.push_back(slot);
        if (i < std::min<size_t>(step->input_count, 64) &&
            std::count(step->operands.begin(), step->operands.end(), slot) == 1) {
          step->dying |= uint64_t{1} << i;
        }
      }
    }
    std::copy_if(block.inputs.begin(), block.inputs.end(), std::back_inserter(block.unread), last_use);
  }

  const Model& model_;
  const EngineOptions& options_;
  Plan plan_;
  size_t step_count_ = 0;
  std::map<std::string, std::string> missing_;  // Each operator that we lack, with one node of it.
};

}  // namespace

Plan make_plan(const Model& model, const EngineOptions& options, const std::vector<std::string>& overridden) {
  check_nesting(model);
  return Planner(model, options).plan(overridden);
}

}  // namespace lockstep
