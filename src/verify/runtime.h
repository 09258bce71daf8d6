// All that the verifier knows of the runtime that it judges.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "engine/program.h"
#include "model/slicer.h"

namespace lockstep {

// The runtime refused, crashed or hung. That is a finding, and so no Error.
class RuntimeFailure : public std::runtime_error {
 public:
  RuntimeFailure(std::string kind, const std::string& message) : std::runtime_error(message), kind_(std::move(kind)) {}
  // "refused", "crashed" or "hung".
  const std::string& kind() const { return kind_; }

 private:
  std::string kind_;
};

struct SessionOptions {
  bool optimize = true;
  std::string level;                  // Empty for the runtime's default.
  std::vector<std::string> disabled;  // Rewrites.
};

class Session {
 public:
  virtual ~Session() = default;
  // The model's outputs, in order.
  virtual std::vector<Value> run(const Feeds& feeds) = 0;
};

class Runtime {
 public:
  virtual ~Runtime() = default;
  virtual std::unique_ptr<Session> prepare(const Model& model, const SessionOptions& options) = 0;
  // For the model that is being checked: an adapter that has the user's own file hands over that.
  virtual std::unique_ptr<Session> prepare_untouched(const Model& model, const SessionOptions& options) {
    return prepare(model, options);
  }
  // Starts a load and a run, which go on beside other calls. The session's `run` must get the same feeds, and ends
  // them: it gives the outputs, or what has failed.
  virtual std::unique_ptr<Session> start(const Model& model, const Feeds& /*feeds*/, bool optimize) {
    return prepare(model, {.optimize = optimize});
  }
  // Whether that saves any time.
  virtual bool runs_ahead() const { return false; }
  virtual bool can_disable_optimization() const { return true; }
  // Whether a load takes so long that one large model is better than several small ones, at the cost of their names.
  virtual bool loads_slowly() const { return false; }
  // In rising order, without "off".
  virtual std::vector<std::string> levels() const { return {}; }
  virtual std::vector<std::string> rewrites() const { return {}; }
};

// A model, and what to feed it.
struct Case {
  Model model;
  Feeds feeds;

  std::vector<Value> run(Runtime& runtime, const SessionOptions& options) const {
    return runtime.prepare(model, options)->run(feeds);
  }
};

// Cuts out the nodes, and feeds them from `values`.
inline Case cut_case(const Slicer& slicer, const NodeSet& nodes, Slicer::Expose expose, const Feeds& values) {
  const auto find = [&](const std::string& name) {
    const auto found = values.find(name);
    return found != values.end() ? &found->second : nullptr;
  };
  Case result{slicer.cut(nodes, expose, find)};
  for (const ValueInfo& input : required_inputs(result.model.graph)) {
    const Value* value = find(input.name);
    result.feeds[input.name] = value != nullptr ? value->narrowed() : Value();
  }
  return result;
}

}  // namespace lockstep
