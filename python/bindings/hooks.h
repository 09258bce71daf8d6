// Python code inside a run: operators and tracing.
#pragma once

#include <set>

#include "bindings.h"

namespace lockstep::python {

// With every float in it stored as float64.
Value widened(const Value& value);

// Has the nodes of these operators, each a domain and a type, ask `make` for their kernel. See KernelMaker in
// _core.pyi.
using OperatorNames = std::set<std::pair<std::string, std::string>>;
decltype(EngineOptions::custom_kernel) python_kernels(OperatorNames operators, nb::handle make);

// Tells a Python object of each node before and after it runs. See Trace in _core.pyi.
class Tracer final : public Observer {
 public:
  // `inner`, if given, runs the nodes.
  Tracer(nb::handle trace, Observer* inner);
  void observe(Visit& visit) override;

 private:
  nb::handle trace_;
  bool wants_values_;
  Observer* inner_;
};

}  // namespace lockstep::python
