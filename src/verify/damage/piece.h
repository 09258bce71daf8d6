// A few nodes of a model that run by themselves, so that a run can be put together from the nodes of two models.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/program.h"
#include "verify/roles.h"

namespace lockstep::damage {

class Piece {
 public:
  // `owner` gives the opsets and the functions. Whatever the nodes read, and neither make nor find in `constants`, is
  // an input. A piece that is `reused` keeps its packed weights.
  Piece(const Model& owner, std::vector<Node> nodes, const Feeds& constants, const std::vector<std::string>& outputs,
        bool reused);

  const std::vector<std::string>& inputs() const { return inputs_; }
  std::vector<Value> run(std::vector<Value> inputs) const;

 private:
  std::vector<std::string> inputs_;
  std::shared_ptr<const Program> program_;
};

// The names of the outputs that are not omitted.
std::vector<std::string> names_made(const Node& node);

// Runs one node on what it reads from `values`, and adds its outputs to them.
void run_into(Feeds& values, const Model& owner, const Node& node);

// The weights that are not fed, and all that follows from them alone by way of the nodes that `folds` accepts.
Feeds constants_of(const Model& model, const Feeds& feeds, FunctionRef<bool(const Node&)> folds);

inline bool holds_floats(const Value& value) { return value.is_tensor() && is_float(value.tensor().declared()); }

}  // namespace lockstep::damage
