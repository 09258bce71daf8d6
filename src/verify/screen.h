// A screen for bad fusions, whose effect the outputs may hide: behind a step, a saturating function, a mask or a norm.
#pragma once

#include "model/spill.h"
#include "verify/joining.h"
#include "verify/likeness.h"
#include "verify/search.h"

namespace lockstep {

// Exposing a tensor stops its fusion, and hiding it lets later nodes hide the fault. So each node ends one group, with
// the nodes up to kLongestFusion before it, that runs with optimisation on and only its end exposed. Groups that do not
// overlap share a session, each on the values that the runtime itself gave without optimisation. One whose result
// parts from those is judged by the oracle, and searched if it fails.
class Screen {
 public:
  static constexpr size_t kLongestFusion = 12;  // A LayerNormalization that is spelt out has 9 nodes, and a GELU 8.

  // With `once` it leaves out each group that is like an earlier one.
  Screen(Context& context, Search& search, Feeds feeds, bool once = false);

  // Takes each node in turn, with the runtime's values for its outputs or, where those were wrong, the right ones. It
  // screens whenever it holds enough. A node that was not `cleared` is in no group.
  void add(size_t node, const Feeds& outputs, bool cleared);
  void finish();

 private:
  struct Group {
    NodeSet nodes;
    double share = 0;  // If not 0, it is too large to judge in full, and may part by this much from the plain run.
    bool operator==(const Group&) const = default;
  };
  // The groups of one session.
  struct Batch {
    std::vector<Case> parts;
    Feeds feeds;
    std::unique_ptr<Session> session;
    std::optional<RuntimeFailure> failure;
  };
  using Ends = std::map<size_t, NodeSet, std::greater<>>;  // By level.
  size_t bytes_of(size_t node) const;
  Group group_ending_in(const NodeSet& ends) const;
  std::vector<Group> groups_in_phase(const Ends& ends, size_t phase) const;
  void drop_repeats(Ends& ends);
  size_t phases_in_one_session() const;
  bool runs_ahead() const;
  void run_phases(const Ends& ends, size_t first, size_t end);
  Batch load(std::span<const Group> groups, Sharing sharing, bool ahead = false);
  std::optional<RuntimeFailure> attempt(std::span<const Group> groups, Batch batch);
  void run(std::span<const Group> groups, std::optional<Batch> loaded = {});
  void note_if_unrepeated(const RuntimeFailure& failure, std::span<const Group> groups, size_t findings);
  void give_up(std::span<const Group> groups, Reason kind, std::string reason);
  bool parts(const Group& group, const std::string& name, const Value& got) const;
  void judge(const Group& group, const Case& alone, const std::vector<Value>& got);
  void release();

  Context& context_;
  Search& search_;
  const Slicer& slicer_;
  size_t depth_;
  std::vector<size_t> levels_;  // The longest way from each node to an end of the graph.
  std::vector<bool> usable_;
  Feeds values_;
  Spill spill_;
  std::optional<Likeness> likeness_;
  NodeSet pending_;
  size_t pending_bytes_ = 0;
  size_t added_ = 0;
  bool told_unchecked_ = false;
};

}  // namespace lockstep
