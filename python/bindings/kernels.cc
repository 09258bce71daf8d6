// One node's kernel, for a caller that walks the graph in Python.

#include <algorithm>

#include "bindings.h"
#include "core/limits.h"
#include "model/schema.h"
#include "ops/op.h"

namespace lockstep::python {
namespace {

using namespace nb::literals;

// Leaves a node's graphs to a Python function.
class PythonSubgraphs final : public Subgraphs {
 public:
  explicit PythonSubgraphs(nb::handle run_graph) : run_graph_(run_graph) {}

  void run(std::string_view attribute, std::span<Value> inputs, std::vector<Value>& outputs) override {
    if (trips_++ >= limits().max_trips) exceed(Limit::Trips, "it goes on");
    Deadline::current().check();
    const nb::gil_scoped_acquire acquired;
    nb::list values;
    for (Value& input : inputs) values.append(to_python(std::exchange(input, {})));
    outputs.clear();
    for (const nb::handle output : run_graph_(to_text(attribute), values)) outputs.push_back(to_value(output));
  }

 private:
  nb::handle run_graph_;
  int64_t trips_ = 0;
};

class NodeKernel {
 public:
  explicit NodeKernel(const Model& model) : node_(model.graph.nodes.at(0)) {
    try {
      resolve(node_, model.opsets);
      kernel_ = Registry::builtin().make(node_);
      if (!kernel_) unsupported("Lockstep has no operator {} at opset {}", node_.op_type, node_.version);
    } catch (...) {
      rethrow_with_context(describe(node_));
    }
  }

  nb::tuple run(const nb::tuple& arguments, nb::handle run_graph) {
    try {
      return nb::tuple(to_python(compute(arguments, run_graph)));
    } catch (...) {
      rethrow_with_context(describe(node_));
    }
  }

 private:
  // What the kernel has made of its frozen inputs, such as packed weights. Holding them keeps their addresses theirs.
  struct Prepared {
    uint64_t constant = 0;
    std::vector<Tensor> inputs;
    NodeCache cache;
  };

  std::vector<Value> compute(const nb::tuple& arguments, nb::handle run_graph) {
    const size_t count = node_.inputs.size();
    if (arguments.size() > count) fail("it has {} inputs, but is given {}", count, arguments.size());
    std::vector<Value> inputs(count);
    std::vector<Value> outputs(node_.outputs.size());
    std::vector<Value*> operands;
    operands.reserve(count + outputs.size());
    uint64_t constant = 0;
    for (size_t i = 0; i < arguments.size(); ++i) {
      inputs[i] = to_value(arguments[i]);
      if (i < 64 && is_frozen(arguments[i])) constant |= uint64_t{1} << i;
    }
    for (size_t i = 0; i < count; ++i) operands.push_back(node_.has_input(i) ? &inputs[i] : nullptr);
    for (size_t i = 0; i < outputs.size(); ++i) operands.push_back(node_.has_output(i) ? &outputs[i] : nullptr);
    const std::shared_ptr<Prepared> prepared = prepared_for(inputs, constant);
    PythonSubgraphs subgraphs(run_graph);
    without_gil([&] {
      const ThreadScope threads(0);
      const Timed timed;
      Call(*kernel_, {.inputs = std::span(operands).first(count),
                      .outputs = std::span(operands).subspan(count),
                      .constant = constant,
                      .cache = prepared ? &prepared->cache : nullptr,
                      .subgraphs = run_graph.is_none() ? nullptr : &subgraphs})
          .run();
    });
    return outputs;
  }

  // The GIL guards `prepared_`.
  std::shared_ptr<Prepared> prepared_for(const std::vector<Value>& inputs, uint64_t constant) {
    if (constant == 0) return nullptr;
    std::vector<Tensor> frozen;
    for (size_t i = 0; i < std::min<size_t>(inputs.size(), 64); ++i) {
      if (((constant >> i) & 1) != 0) frozen.push_back(inputs[i].tensor());
    }
    const auto same = [](const Tensor& a, const Tensor& b) {
      return a.raw() == b.raw() && a.dtype() == b.dtype() && a.shape() == b.shape();
    };
    if (prepared_ && prepared_->constant == constant && std::ranges::equal(frozen, prepared_->inputs, same)) {
      return prepared_;
    }
    auto made = std::make_shared<Prepared>();
    made->constant = constant;
    made->inputs = std::move(frozen);
    prepared_ = made;
    return made;
  }

  Node node_;
  std::unique_ptr<Kernel> kernel_;
  std::shared_ptr<Prepared> prepared_;
};

}  // namespace

void bind_kernels(nb::module_& m) {
  nb::class_<NodeKernel>(m, "NodeKernel", "The kernel of a model's first node.")
      .def(nb::init<const Model&>(), "model"_a)
      .def("run", &NodeKernel::run, "inputs"_a, "run_graph"_a = nb::none(),
           "The node's outputs. `run_graph(attribute, inputs)` gives those of a subgraph.");
}

}  // namespace lockstep::python
