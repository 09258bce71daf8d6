// Runs a float32 model as its copy in a narrower type would run: each node works in float32 and rounds its outputs.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "core/function_ref.h"
#include "engine/program.h"

namespace lockstep {

class NarrowSimulator {
 public:
  // What stays in float32.
  struct Kept {
    std::vector<bool> nodes;  // One for each node of the main graph.
    std::set<std::string> weights;
    bool casts = true;  // Whether a tensor between two kept nodes is rounded all the same.
  };
  // Is given a node's position, its float32 outputs, and those that it gives when it alone is narrow: None if it fails.
  using Watch = FunctionRef<void(size_t, std::vector<Value>, std::vector<Value>)>;

  NarrowSimulator(Model model, DType type);

  const Model& model() const { return model_; }
  std::vector<Value> run(Feeds feeds, const Kept& kept) const;
  void watch_each(const Feeds& feeds, Watch watch) const;

 private:
  class Rounder;
  class Prober;

  // The node's outputs on rounded inputs. `known` holds some of those already.
  std::vector<Value> rerun(Visit& visit, const Feeds& known) const;
  // ONNX Runtime's converter keeps a stored float16 constant finite and non-zero, which `stored` asks for.
  Value rounded(const Value& value, bool stored = false) const;

  Model model_;
  DType type_;
  Feeds weights_;
};

}  // namespace lockstep
