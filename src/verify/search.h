// The search for the smallest subgraphs that fail, though each of their nodes is right on its own.
#pragma once

#include "verify/trial.h"

namespace lockstep {

// It serves one graph, and adds each fault to the report. `values` must hold all that the nodes read.
class Search {
 public:
  Search(Context& context, const Slicer& slicer, std::string path);

  const Slicer& slicer() const { return slicer_; }
  const std::string& path() const { return path_; }
  bool has_blamed(size_t node) const { return blamed_.contains(node); }
  Role role(size_t node) const;
  // The nodes as a case, with no more tensors exposed than the rest of the graph needs.
  Case cut(const NodeSet& nodes, const Feeds& values) const;

  // Tries the nodes together, and narrows down what fails. With `twice` it judges a session's second run.
  void examine(const NodeSet& nodes, const Feeds& values, bool twice = false);
  // For nodes that pass only because of the `steps` among them: judges the stretches between those apart. With `once`
  // it leaves out each that is like an earlier one.
  void examine_between(const NodeSet& nodes, const NodeSet& steps, const Feeds& values, size_t shortest,
                       bool once = false);
  // For nodes that were seen to fail so.
  void narrow(NodeSet nodes, const Feeds& values, Finding seen);
  // For nodes that were seen to fail so, but do not on every run.
  void blame_differing_runs(NodeSet nodes, const Feeds& values, Finding seen);

 private:
  struct Failure {
    NodeSet nodes;
    Finding finding;
  };
  // What becomes of the nodes of a failure: they leave the search, stay in it, or leave it with nobody to blame.
  enum class Fate : uint8_t { Leave, Stay, BeyondNoise };
  NodeSet unblamed(NodeSet nodes) const;
  std::optional<Finding> failure_of(const NodeSet& nodes, const Feeds& values);
  std::vector<NodeSet> stretches(const NodeSet& nodes, const NodeSet& steps) const;
  void search(const NodeSet& nodes, const Feeds& values);
  bool shrink(Failure& failure, const Feeds& values);
  bool is_spoilt_by_optimisation(const NodeSet& nodes, const Feeds& values, bool with_steps);
  bool search_bodies(size_t node, const Feeds& values);
  Fate report(Failure failure, const Feeds& values);
  std::optional<Failure> catch_kernel(const NodeSet& nodes, const Feeds& values) const;
  bool is_right_node_by_node(const Trial& trial, const NodeSet& nodes, const Feeds& values) const;
  void learn_loss(Trial& trial, const std::vector<Value>& got, const NodeSet& nodes);
  void name_rewrites(Trial& trial, Finding& finding) const;
  void add(Finding finding, const NodeSet& nodes, const Feeds& values);

  Context& context_;
  const Slicer& slicer_;
  std::string path_;
  bool twice_ = false;
  int repeats_ = 1;
  size_t trials_ = 0;
  std::set<size_t> blamed_;
  std::set<NodeSet> passed_, explained_;
  mutable std::unordered_map<size_t, Role> roles_;
};

// The nodes in `nodes` at which a referee for their cut found steps at an edge, or open elements.
NodeSet loose_nodes(const Oracle& oracle, const NodeSet& nodes);

// The fewest of the runtime's rewrites to switch off, since two can break one pattern. Empty if even all do not help.
std::vector<std::string> fewest_rewrites(const Runtime& runtime,
                                         FunctionRef<bool(const std::vector<std::string>&)> cures);

}  // namespace lockstep
