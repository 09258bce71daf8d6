#include "engine/profiler.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <unordered_map>
#include <unordered_set>

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// Tells which nodes of a graph, as it is written, each step stands for. The rewrites keep no record of that, but they
// keep the names of values: a step computes whatever lies between its outputs and those of the steps before it.
class Origins {
 public:
  Origins(Graph graph, const Origins* outer) : graph_(std::move(graph)), outer_(outer) {
    for (const Initializer& weight : graph_.initializers) constants_.insert(weight.name);
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      const std::vector<std::string> read = names_read(graph_.nodes[i]);
      const bool constant = std::all_of(read.begin(), read.end(), [&](const auto& name) { return is_constant(name); });
      for (const std::string& name : graph_.nodes[i].outputs) {
        if (name.empty()) continue;
        producers_[name] = i;
        if (constant) constants_.insert(name);
      }
    }
  }

  // To be called for each step, in the order in which they run.
  std::vector<StepTime::Source> claim(const Node& step) {
    std::vector<size_t> found;
    const auto take = [&](const std::string& value) {
      const auto producer = producers_.find(value);
      if (producer != producers_.end() && claimed_.insert(producer->second).second) found.push_back(producer->second);
    };
    for (std::string name : step.outputs) {
      // A value in another layout has primes after its name.
      while (!producers_.contains(name) && name.ends_with('\'')) name.pop_back();
      take(name);
    }
    for (size_t next = 0; next < found.size();) {
      for (const std::string& name : graph_.nodes[found[next++]].inputs) {
        if (!is_constant(name)) take(name);
      }
    }
    std::sort(found.begin(), found.end());
    std::vector<StepTime::Source> sources;
    sources.reserve(found.size());
    for (const size_t i : found) sources.push_back({graph_.nodes[i].label(), graph_.nodes[i].op_type});
    return sources;
  }

 private:
  bool is_constant(const std::string& name) const {
    return constants_.contains(name) || (outer_ != nullptr && !producers_.contains(name) && outer_->is_constant(name));
  }

  Graph graph_;
  const Origins* outer_;
  std::unordered_map<std::string, size_t> producers_;
  std::unordered_set<std::string> constants_;
  std::unordered_set<size_t> claimed_;
};

class Profiler final : public BlindObserver {
 public:
  explicit Profiler(const Model& model) : model_(model), main_(model.graph, nullptr) {}

  void observe(Visit& visit) override {
    if (visit.id() >= rows_.size()) rows_.resize(visit.id() + 1, kUnseen);
    if (rows_[visit.id()] == kUnseen) add(visit);
    const Clock::duration before = counted_;
    const Clock::time_point start = Clock::now();
    visit.run();
    const Clock::duration whole = Clock::now() - start;
    StepTime& step = steps_[rows_[visit.id()]];
    step.calls += 1;
    step.seconds += Seconds(whole - (counted_ - before)).count();
    counted_ = before + whole;
  }

  std::vector<StepTime>& steps() { return steps_; }

 private:
  static constexpr size_t kUnseen = SIZE_MAX;

  void add(const Visit& visit) {
    std::string scope;
    if (const Visit* parent = visit.parent()) {
      scope = steps_[rows_[parent->id()]].scope + parent->node().label() + "/";
      if (!parent->body_name().empty()) scope += std::string(parent->body_name()) + "/";
    }
    const Node& node = visit.node();
    rows_[visit.id()] = steps_.size();
    steps_.push_back({node.op_type, std::move(scope), origins_of(visit).claim(node), node.label()});
  }

  Origins& origins_of(const Visit& visit) {
    const Visit* parent = visit.parent();
    if (parent == nullptr) return main_;
    const std::pair key(parent->id(), std::string(parent->body_name()));
    if (const auto known = bodies_.find(key); known != bodies_.end()) return known->second;
    if (key.second.empty()) {
      return bodies_.try_emplace(key, model_.find_function(parent->node())->body, nullptr).first->second;
    }
    return bodies_.try_emplace(key, parent->node().graph(key.second), &origins_of(*parent)).first->second;
  }

  const Model& model_;
  Origins main_;
  std::map<std::pair<size_t, std::string>, Origins> bodies_;
  std::vector<size_t> rows_;  // For each step's id, its place in steps_.
  std::vector<StepTime> steps_;
  Clock::duration counted_{};  // All the time that has been put down to some step.
};

}  // namespace

Profile profile(const Model& model, const EngineOptions& options, const Feeds& feeds, double seconds) {
  std::vector<std::string> overridden;
  for (const Initializer& weight : model.graph.initializers) {
    if (feeds.contains(weight.name)) overridden.push_back(weight.name);
  }
  const Program program(model, options, overridden);
  Profiler profiler(model);
  program.run(feeds, &profiler);
  for (StepTime& step : profiler.steps()) step.calls = step.seconds = 0;

  Profile result;
  const Clock::time_point start = Clock::now();
  while (result.runs == 0 || result.seconds < seconds) {
    program.run(feeds, &profiler);
    ++result.runs;
    result.seconds = Seconds(Clock::now() - start).count();
  }
  const auto runs = static_cast<double>(result.runs);
  result.seconds /= runs;
  result.steps = std::move(profiler.steps());
  for (StepTime& step : result.steps) {
    step.calls /= runs;
    step.seconds /= runs;
  }
  return result;
}

}  // namespace lockstep
