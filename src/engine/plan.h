// A plan is a list of steps over numbered slots. Subgraphs share their program's slots, so reading an outer value costs
// nothing. This header is private to src/engine.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/program.h"

namespace lockstep {

using Slot = int32_t;
inline constexpr Slot kNoSlot = -1;

struct Block;

struct Step {
  Node node;
  std::unique_ptr<Kernel> kernel;
  std::vector<Slot> operands;  // The inputs, then the outputs.
  size_t input_count = 0;
  size_t first_operand = 0;                            // Its place among the operands of the whole plan.
  std::vector<Slot> frees;                             // What nothing reads after this step.
  std::vector<std::pair<std::string, Slot>> captures;  // What the subgraphs read from outside.
  std::vector<Block> bodies;
  uint64_t constant = 0;
  uint64_t dying = 0;
  std::unique_ptr<NodeCache> cache;
  size_t id = 0;
};

struct Block {
  std::string attribute;  // Empty for the main graph and for a function's body.
  Opsets opsets;
  std::vector<Step> steps;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<bool> movable;  // The outputs that are the block's own, at their last mention.
  std::vector<Slot> unread;   // The inputs that nothing reads.
};

struct Plan {
  Block main;
  std::vector<ValueInfo> inputs;
  std::vector<Value> slots;  // As a run starts: constants filled in, and the rest empty.
  std::vector<Slot> operands;
};

Plan make_plan(const Model& model, const EngineOptions& options, const std::vector<std::string>& overridden);

}  // namespace lockstep
