// Sequences and optionals. Their tensors are shared, never copied.

#include <algorithm>

#include "ops/op.h"
#include "ops/tensor/arguments.h"
#include "ops/tensor/strided.h"

namespace lockstep {
namespace {

void expect_element_type(const Tensor& tensor, DType element_type) {
  if (element_type != DType::Undefined && tensor.declared() != element_type) {
    fail("a sequence of {} cannot hold {}", element_type, describe(tensor));
  }
}

int64_t position_input(const Call& call, size_t i) { return integer_input(call, i).item<int64_t>(); }

class SequenceEmpty : public Lossless {
 public:
  explicit SequenceEmpty(const Node& node) : dtype_(node.attr<DType>("dtype", DType::Float32)) {}

  void run(Call& call) const { call.set(0, Value::sequence({}, dtype_)); }

 private:
  DType dtype_;
};

struct SequenceConstruct : Moving {
  static void run(Call& call) {
    const DType type = call.input(0).declared();
    std::vector<Value> items;
    for (size_t i = 0; i < call.input_count(); ++i) {
      expect_element_type(call.input(i), type);
      items.emplace_back(call.input(i));
    }
    call.set(0, Value::sequence(std::move(items)));
  }
};

struct SequenceInsert : Moving {
  static void run(Call& call) {
    const std::vector<Value>& items = call.value(0).items();
    expect_element_type(call.input(1), call.value(0).element_type());
    const int64_t count = std::ssize(items);
    const int64_t position = call.has_input(2) ? position_input(call, 2) : count;
    if (position < -count || position > count)
      fail("position {} is out of the range [{}, {}]", position, -count, count);
    const auto split = items.begin() + (position < 0 ? position + count : position);
    std::vector<Value> longer;
    longer.reserve(items.size() + 1);
    longer.insert(longer.end(), items.begin(), split);
    longer.push_back(call.value(1));
    longer.insert(longer.end(), split, items.end());
    call.set(0, Value::sequence(std::move(longer)));
  }
};

struct SequenceErase : Moving {
  static void run(Call& call) {
    std::vector<Value> items = call.value(0).items();
    items.erase(items.begin() + normalize_index(call.has_input(1) ? position_input(call, 1) : -1, std::ssize(items)));
    call.set(0, Value::sequence(std::move(items), call.value(0).element_type()));
  }
};

struct SequenceAt : Moving {
  static void run(Call& call) {
    const std::vector<Value>& items = call.value(0).items();
    call.set(0, items[normalize_index(position_input(call, 1), std::ssize(items))]);
  }
};

struct SequenceLength : Lossless {
  static void run(Call& call) { call.set(0, Tensor::scalar<int64_t>(std::ssize(call.value(0).items()))); }
};

// It rounds nothing itself; the nodes in its body are judged one by one.
class SequenceMap : public Lossless {
 public:
  explicit SequenceMap(const Node& node) {
    const Graph& body = node.graph("body");
    if (body.inputs.size() != node.inputs.size() || body.outputs.size() != node.outputs.size()) {
      fail("the body has {} inputs and {} outputs, but the node has {} and {}", body.inputs.size(), body.outputs.size(),
           node.inputs.size(), node.outputs.size());
    }
    for (const ValueInfo& output : body.outputs) element_types_.push_back(output.type.dtype);
  }

  void run(Call& call) const {
    const size_t length = call.value(0).items().size();
    for (size_t i = 1; i < call.input_count(); ++i) {
      if (call.value(i).is_sequence() && call.value(i).items().size() != length) {
        fail("input {} is {}, but input 0 is {}", i, describe(call.value(i)), describe(call.value(0)));
      }
    }
    std::vector<std::vector<Value>> results(element_types_.size());
    std::vector<Value> inputs(call.input_count());
    std::vector<Value> outputs;
    for (size_t step = 0; step < length; ++step) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        inputs[i] = call.value(i).is_sequence() ? call.value(i).items()[step] : call.value(i);
      }
      call.run_graph("body", inputs, outputs);
      for (size_t i = 0; i < results.size(); ++i) results[i].push_back(std::move(outputs[i]));
    }
    for (size_t i = 0; i < results.size(); ++i) call.set(i, Value::sequence(std::move(results[i]), element_types_[i]));
  }

 private:
  std::vector<DType> element_types_;
};

class SplitToSequence : public Moving {
 public:
  explicit SplitToSequence(const Node& node)
      : axis_(node.attr<int64_t>("axis")), keep_dims_(node.attr<bool>("keepdims")) {}

  void run(Call& call) const {
    const Tensor& x = call.input(0);
    const int64_t axis = normalize_axis(axis_, x.rank());
    std::vector<Value> items;
    int64_t first = 0;
    for (const int64_t size : sizes_of(call, x.shape()[axis])) {
      Tensor part = slice_along(x, axis, first, size);
      first += size;
      if (!keep_dims_ && !call.has_input(1)) {
        Shape shape = part.shape();
        shape.erase(axis);
        part = part.reshaped(std::move(shape));
      }
      items.emplace_back(std::move(part));
    }
    call.set(0, Value::sequence(std::move(items), x.declared()));
  }

 private:
  static Dims sizes_of(const Call& call, int64_t length) {
    if (call.has_input(1) && call.input(1).rank() > 0) {
      Dims sizes = list_input(call, 1);
      check_split(sizes, length);
      return sizes;
    }
    const int64_t size = call.has_input(1) ? position_input(call, 1) : 1;
    if (size < 1) fail("the size {} of a part is not positive", size);
    Dims sizes(length / size, size);
    if (length % size > 0) sizes.push_back(length % size);
    return sizes;
  }

  int64_t axis_;
  bool keep_dims_;
};

class ConcatFromSequence : public Moving {
 public:
  explicit ConcatFromSequence(const Node& node)
      : axis_(node.attr<int64_t>("axis")), new_axis_(node.attr<bool>("new_axis")) {}

  void run(Call& call) const {
    std::vector<Tensor> parts;
    for (const Value& item : call.value(0).items()) {
      Shape shape = item.tensor().shape();
      if (new_axis_) shape.insert(normalize_axis(axis_, shape.rank() + 1), 1);
      parts.push_back(item.tensor().reshaped(std::move(shape)));
    }
    call.set(0, concatenated(
                    parts.size(), [&](size_t i) -> const Tensor& { return parts[i]; }, axis_));
  }

 private:
  int64_t axis_;
  bool new_axis_;
};

struct Optional : Moving {
  static void run(Call& call) { call.set(0, call.value(0)); }
};

struct OptionalHasElement : Lossless {
  static void run(Call& call) { call.set(0, Tensor::scalar(call.has_input(0))); }
};

struct OptionalGetElement : Moving {
  static void run(Call& call) {
    if (!call.has_input(0)) fail("the optional is empty");
    call.set(0, call.value(0));
  }
};

}  // namespace

void register_sequence(Registry& ops) {
  ops.add<SequenceEmpty>("SequenceEmpty");
  ops.add<SequenceConstruct>("SequenceConstruct");
  ops.add<SequenceInsert>("SequenceInsert");
  ops.add<SequenceErase>("SequenceErase");
  ops.add<SequenceAt>("SequenceAt");
  ops.add<SequenceLength>("SequenceLength");
  ops.add<SequenceMap>("SequenceMap");
  ops.add<SplitToSequence>("SplitToSequence");
  ops.add<ConcatFromSequence>("ConcatFromSequence");
  ops.add<Optional>("Optional");
  ops.add<OptionalHasElement>("OptionalHasElement");
  ops.add<OptionalGetElement>("OptionalGetElement");
}

}  // namespace lockstep
