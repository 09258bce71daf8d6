// The one hook into a run. Tracing, profiling, noise and judging all go through it.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "ops/op.h"

namespace lockstep {

// A node that is about to run.
class Visit {
 public:
  // Runs the node, and shows the nodes in its subgraphs to the observer too.
  virtual void run() = 0;

  // With its version and its default attributes.
  virtual const Node& node() const = 0;
  virtual const Kernel& kernel() const = 0;
  // Those of the graph or the function that holds the node.
  virtual const Opsets& opsets() const = 0;
  virtual Call& call() = 0;
  // Null where omitted. An observer may change them, or fill them in place of run().
  virtual std::span<Value* const> outputs() = 0;
  // The value of any name that the node or its subgraphs read.
  virtual const Value& read(const std::string& name) const = 0;

  // Tells this node from every other of the program, those in subgraphs included.
  virtual size_t id() const = 0;
  // The node's position in its own graph, if the program is not optimised.
  virtual size_t index() const = 0;
  // Whether it is a call of a function, or has subgraphs.
  virtual bool has_bodies() const = 0;
  // The node whose subgraph or function holds this one, or null.
  virtual const Visit* parent() const = 0;
  // Of a parent: the attribute whose graph is running, empty for a function, and how many runs came before this one.
  virtual std::string_view body_name() const = 0;
  virtual int64_t iteration() const = 0;

 protected:
  ~Visit() = default;
};

class Observer {
 public:
  virtual ~Observer() = default;
  // Must call visit.run(), or fill the outputs itself.
  virtual void observe(Visit& visit) = 0;
};

}  // namespace lockstep
