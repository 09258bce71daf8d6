// A model, planned once and run many times.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "engine/observer.h"
#include "model/graph.h"

namespace lockstep {

struct Plan;
class Frame;

using Feeds = std::map<std::string, Value, std::less<>>;

struct EngineOptions {
  // Compute every float in float64. Float outputs then stay wide: see Value::narrowed.
  bool exact = false;
  // 0 means every core.
  int threads = 0;
  // Fold constants, drop nodes that no output needs and, unless exact, fuse. Without it an observer sees every node.
  bool optimize = true;
  // Keep packed weights between runs, which costs as much memory again.
  bool cache = true;
  // Put off the error for a node that cannot be planned until it runs, so that an observer can step in.
  bool lenient = false;
  // Is asked first for each node's kernel, and returns null to leave the node to us. It may add to the node's inputs
  // whatever its subgraphs read. Setting it switches optimisation off.
  std::function<std::unique_ptr<Kernel>(Node&, const Opsets&)> custom_kernel;
};

// Safe to run from several threads at once.
class Program {
 public:
  // An initializer is a constant unless `overridden` names it.
  Program(const Model& model, EngineOptions options, const std::vector<std::string>& overridden = {});
  ~Program();

  // The graph's outputs, in order. Feeds that the graph does not take are passed over.
  std::vector<Value> run(const Feeds& feeds, Observer* observer = nullptr) const;

 private:
  EngineOptions options_;
  std::unique_ptr<const Plan> plan_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Frame>> idle_frames_;
};

// Has long runs call `check` every few hundredths of a second. It stops a run by throwing.
void set_interrupt_check(void (*check)());

}  // namespace lockstep
