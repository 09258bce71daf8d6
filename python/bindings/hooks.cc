#include "hooks.h"

#include <algorithm>

#include "model/io.h"

namespace lockstep::python {
namespace {

Value map_tensors(const Value& value, FunctionRef<Tensor(const Tensor&)> change) {
  if (value.is_none()) return value;
  if (value.is_tensor()) return change(value.tensor());
  if (value.is_map()) return Value::map(value.map_keys(), change(value.map_values()));
  std::vector<Value> items;
  for (const Value& item : value.items()) items.push_back(map_tensors(item, change));
  return Value::sequence(std::move(items), value.element_type());
}

nb::list to_list(const std::vector<std::string>& names) {
  nb::list list;
  for (const std::string& name : names) list.append(to_text(name));
  return list;
}

class PythonKernel final : public Kernel {
 public:
  PythonKernel(nb::handle function, bool takes_wide) : function_(share(function)), takes_wide_(takes_wide) {}

  void run(Call& call) const override {
    const bool wide = call.exact() && takes_wide_;
    std::vector<Value> inputs;
    DType own = DType::Undefined;  // The first float type among the inputs, for which float64 stands in.
    for (size_t i = 0; i < call.input_count(); ++i) {
      inputs.push_back(map_tensors(call.value(i), [&](const Tensor& tensor) {
        if (!wide || !is_float(tensor.declared())) return tensor.narrowed();
        if (own == DType::Undefined) own = tensor.declared();
        return tensor.as<double>();
      }));
    }
    const auto redeclared = [own](const Tensor& tensor) {
      return own != DType::Undefined && tensor.dtype() == DType::Float64 ? tensor.declared_as(own) : tensor;
    };
    const nb::gil_scoped_acquire acquired;
    size_t count = 0;
    for (const nb::handle output : (*function_)(to_python(std::move(inputs)))) {
      call.set(count++, map_tensors(to_value(output), redeclared));
    }
    // An output that the operator leaves out is an error only for whoever reads it.
    while (count < call.output_count()) call.set(count++, {});
  }
  Rule error_rule(const Call& /*call*/, size_t /*output*/) const override {
    return Rule::unspecified("an operator written in Python has no error rule");
  }

 private:
  std::shared_ptr<nb::object> function_;
  bool takes_wide_;
};

}  // namespace

Value widened(const Value& value) {
  return map_tensors(value,
                     [](const Tensor& tensor) { return is_float(tensor.dtype()) ? tensor.as<double>() : tensor; });
}

decltype(EngineOptions::custom_kernel) python_kernels(OperatorNames operators, nb::handle make) {
  return [operators = std::move(operators), make = share(make)](Node& node,
                                                                const Opsets& opsets) -> std::unique_ptr<Kernel> {
    if (!operators.contains({node.domain, node.op_type})) return nullptr;
    std::vector<std::string> outer = names_read(node);
    std::erase_if(outer,
                  [&](const auto& name) { return std::count(node.inputs.begin(), node.inputs.end(), name) > 0; });

    const nb::gil_scoped_acquire acquired;
    nb::dict versions;
    for (const auto& [domain, version] : opsets) versions[to_text(domain)] = version;
    const nb::object made = (*make)(to_bytes(serialize(node)), versions, to_list(outer));
    if (made.is_none()) return nullptr;
    node.inputs.insert(node.inputs.end(), outer.begin(), outer.end());
    return std::make_unique<PythonKernel>(made, nb::cast<bool>(made.attr("takes_wide")));
  };
}

Tracer::Tracer(nb::handle trace, Observer* inner)
    : trace_(trace), wants_values_(!trace.is_none() && nb::cast<bool>(trace.attr("wants_values"))), inner_(inner) {}

void Tracer::observe(Visit& visit) {
  const Node& node = visit.node();
  int depth = 0;
  for (const Visit* parent = visit.parent(); parent != nullptr; parent = parent->parent()) ++depth;
  {
    const nb::gil_scoped_acquire acquired;
    trace_.attr("before")(depth, to_text(node.op_type), to_list(node.inputs), to_list(node.outputs));
  }
  inner_ != nullptr ? inner_->observe(visit) : visit.run();
  if (!wants_values_) return;
  const nb::gil_scoped_acquire acquired;
  nb::dict outputs;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.has_output(i)) outputs[to_text(node.outputs[i])] = to_python(*visit.outputs()[i]);
  }
  trace_.attr("after")(depth, to_text(node.op_type), outputs);
}

}  // namespace lockstep::python
