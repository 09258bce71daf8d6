// Cutting subgraphs out of a model.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "model/graph.h"

namespace lockstep {

// Nodes of the main graph, by position, in rising order.
using NodeSet = std::vector<size_t>;

// The names whose values follow from the weights and the inputs' shapes alone, in subgraphs too.
std::unordered_set<std::string> constant_names(const Graph& graph);

// Indexes a model's main graph. The model must outlive it.
class Slicer {
 public:
  enum class Expose : uint8_t {
    Boundary,  // What the rest of the model reads, and what nothing reads.
    All,
  };
  // Returns null for a value that is not known.
  using Values = FunctionRef<const Value*(const std::string&)>;

  explicit Slicer(const Model& model);

  const Model& model() const { return model_; }
  size_t size() const { return model_.graph.nodes.size(); }
  NodeSet all() const;
  const Node& node(size_t i) const { return model_.graph.nodes[i]; }
  const std::vector<std::string>& reads(size_t i) const { return reads_[i]; }
  std::optional<size_t> producer(const std::string& name) const;
  const NodeSet& readers(const std::string& name) const;
  const Tensor* initializer(const std::string& name) const;
  bool is_constant(const std::string& name) const { return constants_.contains(name); }
  bool is_output(const std::string& name) const { return outputs_.contains(name); }
  // For each node, whether it reads from one of `sources`, directly or not.
  std::vector<bool> downstream_of(const NodeSet& sources) const;

  // For each of the model's outputs, whether it comes from one of the nodes, directly or not.
  std::vector<bool> outputs_after(const NodeSet& nodes) const;
  // The nodes, and those that lead up to them through nodes that `follows` accepts.
  NodeSet leading_to(NodeSet nodes, FunctionRef<bool(size_t node, const std::string& through)> follows) const;

  // The type that cuts give to an output.
  void learn_type(const std::string& name, const Value& value);
  // Null if none was learnt.
  const Type* learnt_type(const std::string& name) const;

  // The nodes as a model of their own, under their own names. Of what they read from other nodes, constants become
  // initializers, since most rewrites fire only then, and the rest inputs with the static shapes of their `values`.
  Model cut(const NodeSet& nodes, Expose expose, Values values) const;

 private:
  Type type_of(const std::string& name, const Value* value) const;

  const Model& model_;
  std::vector<std::vector<std::string>> reads_;
  std::unordered_map<std::string, size_t> producers_;
  std::unordered_map<std::string, NodeSet> readers_;
  std::unordered_map<std::string, const Tensor*> initializers_;
  std::unordered_map<std::string, const Type*> inputs_, declared_;
  std::unordered_map<std::string, Type> learnt_;
  std::unordered_set<std::string> constants_, outputs_;
};

}  // namespace lockstep
