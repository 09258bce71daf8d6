// Saves each node that runs as a test case of its own, so that another runtime can be tried node by node.
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>

#include "engine/observer.h"
#include "model/test_case.h"

namespace lockstep {

// Writes <folder>/test_node_<index>_<Op> for each node of the main graph. What a subgraph reads from outside becomes a
// Constant. A case of the same node that is there already gains a data set: sizes that then differ become unknown, and
// Constants that differ become inputs, so that the model stays right for every data set.
class Recorder final : public Observer {
 public:
  Recorder(Model model, std::string folder);

  void observe(Visit& visit) override;
  // Saves one run of the node at `index`. The inputs are all that it reads, through its subgraphs too.
  void save(size_t index, const DataSet& values);

 private:
  // `fed` names the outer values that are to be inputs.
  TestCase case_of(const Node& node, const DataSet& values, const std::set<std::string>& fed) const;
  ValueInfo info_of(const std::string& name, const Value& value) const;
  // Adds to the case in `folder`, unless that is of another node.
  bool extend(const Node& node, const DataSet& values, const std::string& folder) const;

  Model model_;
  std::string folder_;
  std::map<std::string, Type> containers_;  // The values that are no tensors, whose types a value does not tell.
  std::mutex mutex_;
};

}  // namespace lockstep
