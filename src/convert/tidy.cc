#include "convert/tidy.h"

#include <algorithm>

#include "convert/edits.h"
#include "model/schema.h"

namespace lockstep::conversion {
namespace {

struct MovedAttribute {
  std::string_view op, name;
  size_t input;
  int since;
};

constexpr MovedAttribute kMoved[] = {
    {"Slice", "starts", 1, 10},   {"Slice", "ends", 2, 10},     {"Slice", "axes", 3, 10},
    {"Reshape", "shape", 1, 5},   {"Squeeze", "axes", 1, 13},   {"Unsqueeze", "axes", 1, 13},
    {"Split", "split", 1, 13},    {"ReduceSum", "axes", 1, 13}, {"ReduceMean", "axes", 1, 18},
    {"ReduceMax", "axes", 1, 18}, {"ReduceMin", "axes", 1, 18}, {"Pad", "pads", 1, 11},
    {"Pad", "value", 2, 11},      {"Clip", "min", 1, 11},       {"Clip", "max", 2, 11},
    {"TopK", "k", 1, 10},         {"Dropout", "ratio", 1, 12},
};

// What each name in the source stands for at this point.
using Scope = std::unordered_map<std::string, std::string>;

class Tidier {
 public:
  explicit Tidier(const Model& model) : source_(model), facts_(model.opsets) {}

  TidyModel run() && {
    const Graph& graph = source_.graph;
    for_each_node(graph, [&](const Node& node) {
      for (const std::string& output : node.outputs) namer_.reserve(output);
    });
    for (const Initializer& weight : graph.initializers) namer_.reserve(weight.name);
    Graph main{.name = graph.name, .inputs = required_inputs(graph)};
    Scope scope;
    for (const ValueInfo& input : main.inputs) {
      scope[input.name] = namer_.claim(input.name);
      facts_.declare(input.name, input.type);
    }
    // A subgraph that reuses an output's name must not get to it first.
    for (const ValueInfo& output : graph.outputs) {
      const auto last = std::find_if(graph.nodes.rbegin(), graph.nodes.rend(), [&](const Node& node) {
        return std::find(node.outputs.begin(), node.outputs.end(), output.name) != node.outputs.end();
      });
      if (last != graph.nodes.rend() && !promised_.contains(output.name)) {
        promised_[output.name] = {&*last, namer_.claim(output.name)};
      }
    }
    copy(graph, scope, main);
    main.initializers = std::move(weights_);
    remove_unused(main);

    Model model = source_;
    model.graph = std::move(main);
    model.ir_version = std::max(model.ir_version, ir_version_for(model.opsets));
    learn_from_whole(model);
    return {std::move(model), std::move(facts_)};
  }

 private:
  // Inference over the whole graph follows shapes that are computed from a dynamic batch.
  void learn_from_whole(Model model) {
    infer_types(model);
    for (const auto* infos : {&model.graph.value_infos, &model.graph.outputs}) {
      for (const ValueInfo& info : *infos) {
        if (info.type.shape && !facts_.type(info.name).static_shape()) facts_.declare(info.name, info.type);
      }
    }
  }

  std::string add_weight(std::string name, const Tensor& tensor) {
    weights_.push_back({name, tensor});
    facts_.declare(name, tensor);
    return name;
  }

  static const std::string& look_up(const Scope& scope, const std::string& name) {
    const auto found = scope.find(name);
    if (found == scope.end()) fail("nothing gives the value '{}'", name);
    return found->second;
  }

  void copy(const Graph& from, Scope& scope, Graph& to) {
    for (const auto& [name, tensor] : from.initializers) scope[name] = add_weight(namer_.claim(name), tensor);
    for (const Node& node : from.nodes) {
      try {
        copy(node, scope, to);
      } catch (...) {
        rethrow_with_context(describe(node));
      }
    }
    for (const ValueInfo& output : from.outputs) {
      const std::string& name = look_up(scope, output.name);
      to.outputs.push_back({name, facts_.type(name).shape ? facts_.type(name) : output.type});
    }
  }

  void copy(const Node& source, Scope& scope, Graph& to) {
    Node node = source;
    for (std::string& input : node.inputs) {
      if (!input.empty()) input = look_up(scope, input);
    }
    bool nested = false;
    edit_subgraphs(node, [&](Graph& graph) {
      graph = subgraph(graph, node, scope);
      nested = true;
    });
    bool promised = false;
    for (std::string& output : node.outputs) {
      if (output.empty()) continue;
      const auto promise = promised_.find(output);
      const bool kept = promise != promised_.end() && promise->second.first == &source;
      std::string& meaning = scope[output];
      output = meaning = kept ? promise->second.second : namer_.claim(output);
      promised |= kept;
    }
    move_attributes(node);
    nested ? type_control_flow(node) : infer(node);
    if (!fold(node, promised)) to.nodes.push_back(std::move(node));
  }

  void infer(const Node& node) {
    try {
      facts_.infer(node);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the checker advises, and a mapping may know better.
    }
  }

  Graph subgraph(const Graph& from, const Node& owner, Scope scope) {
    Graph to{.name = from.name};
    for (const ValueInfo& input : from.inputs) {
      Type type = input.type;
      const size_t i = to.inputs.size();
      if (owner.op_type == "Loop" && i < 2) type = Type::tensor(i == 0 ? DType::Int64 : DType::Bool, {});
      if (owner.op_type == "Loop" && !type.shape && owner.has_input(i)) {
        const Type& first = facts_.type(owner.inputs[i]);
        type = first.shape ? Type::tensor(first.dtype, Dims(first.shape->size(), -1)) : first;
      }
      to.inputs.push_back({scope[input.name] = namer_.claim(input.name), type});
      facts_.declare(to.inputs.back().name, type);
    }
    copy(from, scope, to);
    return to;
  }

  void move_attributes(Node& node) {
    for (const MovedAttribute& moved : kMoved) {
      const Attribute* attribute = node.op_type == moved.op ? node.find(moved.name) : nullptr;
      if (attribute == nullptr || facts_.opset() < moved.since || !node.has_input(0) || node.has_input(moved.input)) {
        continue;
      }
      const Tensor value = attribute->kind == Attribute::Kind::Float ? Tensor::scalar(attribute->floats.at(0))
                                                                     : Tensor::vector(attribute->ints);
      node.inputs.resize(std::max(node.inputs.size(), moved.input + 1));
      node.inputs[moved.input] = add_weight(namer_.fresh(fmt::format("{}/{}", node.label(), moved.name)), value);
      node.erase(moved.name);
    }
  }

  void type_control_flow(const Node& node) {
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const auto output = [&](std::string_view attribute, size_t position) {
        const Graph& graph = node.graph(attribute);
        if (position >= graph.outputs.size()) fail("its {} has too few outputs", attribute);
        return graph.outputs[position].type;
      };
      if (node.op_type == "If") {
        facts_.declare(node.outputs[i], common_type(output("then_branch", i), output("else_branch", i)));
      } else if (node.op_type == "Loop") {
        Type type = output("body", i + 1);
        if (i + 2 < node.inputs.size()) {
          type = common_type(type, facts_.type(node.inputs[i + 2]));
        } else if (type.shape) {
          type.shape->insert(type.shape->begin(), Dim{});
        }
        facts_.declare(node.outputs[i], std::move(type));
      }
    }
  }

  // Whether the node's outputs have become initializers. A node that gives one of the model's outputs stays.
  bool fold(const Node& node, bool gives_output) {
    constexpr int64_t kFreeElements = 4096;
    if (gives_output && node.op_type != "Constant") return false;
    std::vector<Tensor> values;
    for (const std::string& output : node.outputs) {
      if (facts_.known(output) != nullptr) values.push_back(*facts_.known(output));
    }
    if (values.size() != node.outputs.size()) {
      if (!facts_.is_constant(node)) return false;
      int64_t budget = kFreeElements;
      for (const std::string& input : names_read(node)) budget += facts_.known(input)->size();
      for (const std::string& output : node.outputs) {
        const std::optional<Shape> shape = facts_.type(output).static_shape();
        if (node.op_type != "Constant" && (!shape || shape->product() > budget)) return false;
      }
      try {
        values = facts_.evaluate(node);
      } catch (const Error&) {
        return false;
      }
    }
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i]) add_weight(node.outputs[i], values[i]);
    }
    return true;
  }

  const Model& source_;
  Facts facts_;
  Namer namer_;
  std::vector<Initializer> weights_;
  // For each of the model's outputs, the node that gives it and the name that is kept for it.
  std::unordered_map<std::string, std::pair<const Node*, std::string>> promised_;
};

}  // namespace

TidyModel tidy(const Model& model) { return Tidier(model).run(); }

}  // namespace lockstep::conversion
