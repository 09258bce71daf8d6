// If, Loop and Scan. They round nothing themselves; the nodes in their bodies are judged one by one.

#include <algorithm>
#include <limits>

#include "ops/op.h"

namespace lockstep {
namespace {

// The values that a body yields, one per step, stacked along a new axis. `type` is the body's own word on them, and
// gives the shape when there were no steps.
Tensor stack(const std::vector<Tensor>& steps, int64_t axis, const Type& type) {
  if (steps.empty()) {
    if (type.dtype == DType::Undefined) fail("the body never ran, and does not declare the type of its outputs");
    Shape shape;
    for (const Dim& dim : type.shape.value_or(std::vector<Dim>{})) shape.push_back(std::max<int64_t>(dim.size, 0));
    shape.insert(type.shape ? normalize_axis(axis, shape.rank() + 1) : 0, 0);
    return {type.dtype, shape};
  }
  const Tensor* widest = steps.data();
  for (const Tensor& step : steps) {
    if (step.shape() != steps[0].shape() || step.declared() != steps[0].declared()) {
      fail("the body yields {} in one step and {} in another", describe(steps[0]), describe(step));
    }
    if (size_of(step.dtype()) > size_of(widest->dtype())) widest = &step;
  }
  Shape shape = widest->shape();
  axis = normalize_axis(axis, shape.rank() + 1);
  const int64_t outer = shape.product(0, axis);
  const int64_t inner = shape.product(axis);
  const auto count = static_cast<int64_t>(steps.size());
  shape.insert(axis, count);
  Tensor result = widest->like(shape);
  for (int64_t t = 0; t < count && inner > 0; ++t) {
    const Tensor step = steps[t].stored_as(result.dtype());
    for (int64_t o = 0; o < outer; ++o) copy_elements(step, o * inner, result, (o * count + t) * inner, inner);
  }
  return result;
}

// The tensor at one index along an axis, without that axis.
Tensor take(const Tensor& tensor, int64_t axis, int64_t index) {
  Shape shape = tensor.shape();
  const int64_t count = shape[axis];
  const int64_t inner = shape.product(axis + 1);
  const int64_t outer = shape.product(0, axis);
  shape.erase(axis);
  if (outer == 1) return tensor.view(index * inner, shape);
  Tensor result = tensor.like(shape);
  for (int64_t o = 0; o < outer && inner > 0; ++o) {
    copy_elements(tensor, (o * count + index) * inner, result, o * inner, inner);
  }
  return result;
}

std::vector<Type> output_types(const Graph& graph) {
  std::vector<Type> types;
  for (const ValueInfo& output : graph.outputs) types.push_back(output.type);
  return types;
}

struct If : Lossless {
  static void run(Call& call) {
    std::vector<Value> outputs;
    call.run_graph(call.input(0).item<bool>() ? "then_branch" : "else_branch", {}, outputs);
    if (outputs.size() != call.output_count()) {
      fail("the branch has {} outputs, but the node has {}", outputs.size(), call.output_count());
    }
    for (size_t i = 0; i < outputs.size(); ++i) call.set(i, std::move(outputs[i]));
  }
};

class Loop : public Lossless {
 public:
  explicit Loop(const Node& node)
      : carried_(std::max<size_t>(node.inputs.size(), 2) - 2), types_(output_types(node.graph("body"))) {
    const Graph& body = node.graph("body");
    if (body.inputs.size() != carried_ + 2 || types_.size() <= carried_) {
      fail("with {} carried values the body needs {} inputs and at least {} outputs, but has {} and {}", carried_,
           carried_ + 2, carried_ + 1, body.inputs.size(), types_.size());
    }
    // Early exporters declare the counter and the condition with the shape (1,).
    for (size_t i = 0; i < 2; ++i) {
      if (body.inputs[i].type.shape) shapes_[i] = Shape(body.inputs[i].type.shape->size(), 1);
    }
  }

  void run(Call& call) const {
    const int64_t trips = call.item<int64_t>(0, std::numeric_limits<int64_t>::max());
    const bool conditional = call.has_input(1);
    // A loose model that counts its trips in int32 compares the counter with int32 too.
    const DType counter = call.has_input(0) && call.input(0).dtype() == DType::Int32 ? DType::Int32 : DType::Int64;
    std::vector<Value> inputs(carried_ + 2);
    std::vector<Value> outputs;
    std::vector<std::vector<Tensor>> scans(types_.size() - 1 - carried_);
    bool going = call.item<bool>(1, true);
    inputs[1] = Tensor::of<bool>(shapes_[1], {going});
    for (size_t i = 2; i < inputs.size(); ++i) inputs[i] = call.value(i);

    for (int64_t trip = 0; trip < trips && going; ++trip) {
      inputs[0] = Tensor::of<int64_t>(shapes_[0], {trip}).cast(counter);
      call.run_graph("body", inputs, outputs);
      // A loop with a trip count and no condition is a for loop, which ignores the body's condition.
      if (conditional || !call.has_input(0)) going = outputs[0].tensor().item<bool>();
      for (size_t i = 0; i <= carried_; ++i) inputs[i + 1] = std::move(outputs[i]);
      for (size_t i = 0; i < scans.size(); ++i) scans[i].push_back(std::move(outputs[carried_ + 1 + i].tensor()));
    }
    for (size_t i = 0; i < carried_; ++i) call.set(i, std::move(inputs[i + 2]));
    for (size_t i = 0; i < scans.size(); ++i) {
      if (call.wants(carried_ + i)) call.set(carried_ + i, stack(scans[i], 0, types_[carried_ + 1 + i]));
    }
  }

  static Rule error_rule(const Call& call, size_t output) {
    if (call.result(output).size() > 0) return Rule::equal();
    return Rule::custom([](const Tensor& got) {
      return got.size() == 0 ? Ruling::unspecified("the shape of a loop's output is left open when the body never runs")
                             : Ruling::wrong();
    });
  }

 private:
  size_t carried_;
  std::vector<Type> types_;
  Shape shapes_[2];
};

class Scan : public Lossless {
 public:
  explicit Scan(const Node& node) : batched_(node.version < 9), types_(output_types(node.graph("body"))) {
    const auto given = static_cast<int64_t>(node.inputs.size()) - (batched_ ? 1 : 0);
    const auto scanned = node.attr<int64_t>("num_scan_inputs");
    if (scanned < 1 || scanned > given) fail("num_scan_inputs is {}, but there are {} inputs", scanned, given);
    states_ = given - scanned;
    if (types_.size() < states_) fail("the body has {} outputs for {} states", types_.size(), states_);
    const auto list = [&](const char* name, size_t count) {
      Dims values = node.attr<Dims>(name, Dims(count));
      if (values.size() != count) fail("{} must have {} entries, but is {}", name, count, values);
      return values;
    };
    input_axes_ = list("scan_input_axes", scanned);
    input_reversed_ = list(batched_ ? "directions" : "scan_input_directions", scanned);
    output_axes_ = list("scan_output_axes", types_.size() - states_);
    output_reversed_ = list("scan_output_directions", types_.size() - states_);
  }

  void run(Call& call) const {
    std::vector<Tensor> inputs;
    for (size_t i = batched_ ? 1 : 0; i < call.input_count(); ++i) inputs.push_back(call.input(i));
    std::vector<Tensor> outputs = batched_ ? scan_each_batch(call, inputs) : scan(call, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) call.set(i, std::move(outputs[i]));
  }

  Rule error_rule(const Call& call, size_t output) const {
    if (!batched_ || !call.has_input(0) || output < states_) return Rule::equal();
    return Rule::equal().unless([&call, output](int64_t element, double) {
      const Dims position = unravel(element, call.result(output).shape());
      return position[1] < call.data<int64_t>(0)[position[0]]
                 ? Ruling::wrong()
                 : Ruling::unspecified("the values past the end of a sequence are undefined");
    });
  }

 private:
  std::vector<Tensor> scan(const Call& call, const std::vector<Tensor>& given) const {
    Dims axes;
    for (size_t i = 0; i < input_axes_.size(); ++i) {
      axes.push_back(normalize_axis(input_axes_[i], given[states_ + i].rank()));
      if (given[states_ + i].dim(axes[i]) != given[states_].dim(axes[0])) {
        fail("the scanned inputs {} and {} differ in length", given[states_].shape(), given[states_ + i].shape());
      }
    }
    const int64_t length = given[states_].dim(axes[0]);
    std::vector<Value> inputs(given.begin(), given.end());
    std::vector<Value> outputs;
    std::vector<std::vector<Tensor>> scans(output_axes_.size());
    for (int64_t t = 0; t < length; ++t) {
      for (size_t i = 0; i < axes.size(); ++i) {
        inputs[states_ + i] = take(given[states_ + i], axes[i], input_reversed_[i] != 0 ? length - 1 - t : t);
      }
      call.run_graph("body", inputs, outputs);
      for (size_t i = 0; i < states_; ++i) inputs[i] = std::move(outputs[i]);
      for (size_t i = 0; i < scans.size(); ++i) scans[i].push_back(std::move(outputs[states_ + i].tensor()));
    }
    std::vector<Tensor> results;
    for (size_t i = 0; i < states_; ++i) results.push_back(inputs[i].tensor());
    for (size_t i = 0; i < scans.size(); ++i) {
      if (output_reversed_[i] != 0) std::reverse(scans[i].begin(), scans[i].end());
      results.push_back(stack(scans[i], output_axes_[i], types_[states_ + i]));
    }
    return results;
  }

  // Version 8 has a batch axis in front of everything, and a length for each sequence.
  std::vector<Tensor> scan_each_batch(const Call& call, const std::vector<Tensor>& given) const {
    const int64_t batch = given[states_].dim(0);
    const int64_t longest = given[states_].dim(1);
    const auto* lengths = call.optional_data<int64_t>(0, batch);
    std::vector<std::vector<Tensor>> rows(types_.size());
    for (int64_t b = 0; b < batch; ++b) {
      const int64_t length = lengths != nullptr ? lengths[b] : longest;
      if (length < 0 || length > longest) fail("sequence {} has the length {}, past {}", b, length, longest);
      std::vector<Tensor> inputs;
      for (const Tensor& tensor : given) {
        const bool scanned = inputs.size() >= states_;
        if (tensor.dim(0) != batch || (scanned && tensor.dim(1) != longest)) {
          fail("the input {} does not match {}", tensor.shape(), given[states_].shape());
        }
        const Tensor row = take(tensor, 0, b);
        Shape shape = row.shape();
        if (scanned) shape[0] = length;
        inputs.push_back(row.view(0, shape));
      }
      const std::vector<Tensor> outputs = scan(call, inputs);
      for (size_t i = 0; i < outputs.size(); ++i)
        rows[i].push_back(i < states_ ? outputs[i] : pad(outputs[i], longest));
    }
    std::vector<Tensor> results;
    for (size_t i = 0; i < rows.size(); ++i) results.push_back(stack(rows[i], 0, types_[i]));
    return results;
  }

  static Tensor pad(const Tensor& steps, int64_t length) {
    Shape shape = steps.shape();
    shape[0] = length;
    Tensor padded = Tensor::zeros(steps.dtype(), shape).declared_as(steps.declared());
    copy_elements(steps, 0, padded, 0, steps.size());
    return padded;
  }

  bool batched_;
  std::vector<Type> types_;
  size_t states_ = 0;
  Dims input_axes_, input_reversed_, output_axes_, output_reversed_;
};

}  // namespace

void register_control_flow(Registry& ops) {
  ops.add<If>("If");
  ops.add<Loop>("Loop");
  ops.add<Scan>("Scan");
}

}  // namespace lockstep
