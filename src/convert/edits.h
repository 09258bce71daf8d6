// Names, and edits of whole graphs, that both directions of a conversion need.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "model/graph.h"

namespace lockstep::conversion {

// Hands out each name once.
class Namer {
 public:
  // Keeps a name of the source's from being made up.
  void reserve(const std::string& name) { reserved_.insert(name); }
  // `name` itself if it has not been handed out, and otherwise a fresh one.
  std::string claim(const std::string& name);
  // `stem`, or "stem_1" and so on, but never a reserved name.
  std::string fresh(const std::string& stem);

 private:
  std::unordered_set<std::string> reserved_, taken_{""};
  std::unordered_map<std::string, int64_t> next_;
};

// Replaces each of the node's subgraphs with an edited copy.
void edit_subgraphs(Node& node, FunctionRef<void(Graph&)> edit);

// Drops the nodes and the initializers that no output needs, in subgraphs too. Every value must have its own name.
void remove_unused(Graph& graph);

// Renames values wherever they appear.
void rename_values(Graph& graph, const std::unordered_map<std::string, std::string>& names);

}  // namespace lockstep::conversion
