#include "ops/call.h"

#include "ops/op.h"

namespace lockstep {

std::shared_ptr<const void> NodeCache::get(size_t input, const void* kind,
                                           FunctionRef<std::shared_ptr<const void>()> make) {
  const std::lock_guard lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.input == input && entry.kind == kind) return entry.made;
  }
  std::shared_ptr<const void> made = make();
  entries_.push_back({input, kind, made});
  return made;
}

void Call::run() {
  kernel_.run(*this);
  for (Value* output : setup_.outputs) {
    if (output == nullptr || !output->is_tensor()) continue;
    Tensor& tensor = output->tensor();
    if (tensor.dtype() == tensor.declared()) continue;
    if (!(exact() && tensor.dtype() == DType::Float64 && is_float(tensor.declared()))) tensor = tensor.narrowed();
  }
}

DType Call::type() const { return kernel_.dispatch_type(*this); }

const Value& Call::value(size_t i) const {
  static const Value none;
  return has_input(i) ? *setup_.inputs[i] : none;
}

void Call::missing_input(size_t i) { fail("input {} is missing", i); }

const Tensor& Call::converted(size_t i, DType dtype) const {
  const Tensor& source = input(i);
  for (const auto& [index, tensor] : converted_) {
    if (index == i && tensor.dtype() == dtype) return tensor;
  }
  // Large weights are widened as they are used, lest a second copy of the whole model pile up.
  constexpr int64_t kLargestKept = 1 << 16;
  if (!caches(i) || source.size() > kLargestKept) return converted_.emplace_front(i, source.stored_as(dtype)).second;
  const auto made = setup_.cache->get(i, &info(dtype), [&] {
    return std::shared_ptr<const void>(std::make_shared<const Tensor>(source.stored_as(dtype)));
  });
  return *static_cast<const Tensor*>(made.get());
}

DType Call::widest(DType so_far, DType& declared, size_t i) const {
  if (!has_input(i)) return so_far;
  const Tensor& tensor = input(i);
  if (declared == DType::Undefined) declared = tensor.declared();
  if (tensor.declared() != declared) fail("input {} is {}, but an earlier one is {}", i, tensor.declared(), declared);
  return size_of(tensor.dtype()) > size_of(so_far) ? tensor.dtype() : so_far;
}

DType Call::common_dtype(std::initializer_list<size_t> inputs) const {
  DType stored = DType::Undefined;
  DType declared = DType::Undefined;
  for (const size_t i : inputs) stored = widest(stored, declared, i);
  return stored;
}

DType Call::common_dtype() const {
  DType stored = DType::Undefined;
  DType declared = DType::Undefined;
  for (size_t i = 0; i < input_count(); ++i) stored = widest(stored, declared, i);
  return stored;
}

void Call::expect_rank(size_t i, int64_t rank) const {
  if (input(i).rank() != rank) fail("input {} must have rank {}, but has the shape {}", i, rank, shape(i));
}

void Call::expect_size(size_t i, int64_t size) const {
  if (input(i).size() != size) fail("input {} must have {} elements, but has the shape {}", i, size, shape(i));
}

void Call::expect_shape(size_t i, const Shape& expected) const {
  if (shape(i) != expected) fail("input {} must have the shape {}, but has {}", i, expected, shape(i));
}

void* Call::new_output(size_t i, DType dtype, Shape shape, DType declared) {
  Tensor tensor(dtype, std::move(shape));
  tensor.declare(declared);
  void* data = tensor.raw();
  if (wants(i)) {
    *setup_.outputs[i] = std::move(tensor);
  } else {
    unwanted_.push_front(std::move(tensor));
  }
  return data;
}

bool Call::reusable(size_t i, DType dtype) const {
  if (i >= 64 || ((setup_.dying >> i) & 1) == 0 || !setup_.inputs[i]->is_tensor()) return false;
  const Tensor& tensor = setup_.inputs[i]->tensor();
  return tensor.dtype() == dtype && tensor.unique();
}

void* Call::reused_output(size_t i, DType dtype, const Shape& shape) {
  for (size_t source = 0; wants(i) && source < input_count(); ++source) {
    if (!reusable(source, dtype) || this->shape(source) != shape) continue;
    *setup_.outputs[i] = *setup_.inputs[source];
    Tensor& tensor = setup_.outputs[i]->tensor();
    tensor.declare(type());
    return tensor.raw();
  }
  return new_output(i, dtype, shape, type());
}

Tensor Call::writable_copy(size_t i, DType dtype) {
  const Tensor& tensor = input(i);
  if (reusable(i, dtype)) return tensor;
  return tensor.dtype() == dtype ? tensor.clone() : tensor.stored_as(dtype);
}

const Tensor& Call::result(size_t i) const {
  if (!wants(i)) fail("output {} is not computed", i);
  return setup_.outputs[i]->tensor();
}

std::vector<Value> Call::rerun(std::vector<Value> inputs, bool exact) const {
  std::vector<Value> outputs(output_count());
  std::vector<Value*> in;
  std::vector<Value*> out;
  for (Value& value : inputs) in.push_back(&value);
  for (size_t i = 0; i < outputs.size(); ++i) out.push_back(wants(i) ? &outputs[i] : nullptr);
  Call(kernel_, {.inputs = in, .outputs = out, .exact = exact, .subgraphs = setup_.subgraphs}).run();
  return outputs;
}

void Call::run_graph(std::string_view attribute, std::span<Value> inputs, std::vector<Value>& outputs) const {
  if (setup_.subgraphs == nullptr) fail("the graph in '{}' cannot be run here", attribute);
  setup_.subgraphs->run(attribute, inputs, outputs);
}

}  // namespace lockstep
