// The operators that make weights and other constants.

#include <algorithm>

#include "convert/caffe2/to_onnx/op.h"

namespace lockstep::conversion::caffe2 {
namespace {

using Kind = Attribute::Kind;

// A larger constant is left for the runtime to make, so that a few bytes of net cannot ask for gigabytes of file.
constexpr int64_t kLargestStored = 1 << 16;

// The shape of a fill, as a vector of int64: its argument, or else what its input has or holds.
std::string fill_shape(Op& op) {
  Builder& b = op.b;
  const Dims shape = op.get<Dims>("shape", {}), extra = op.get<Dims>("extra_shape", {});
  const bool input_as_shape = op.get<bool>("input_as_shape", false);
  if (op.inputs() == 0) {
    if (!extra.empty() || input_as_shape) fail("extra_shape and input_as_shape need an input");
    shape.product();  // Refuses a size that is negative or too large.
    return b.ints(shape);
  }
  if (!shape.empty()) fail("it has both a shape and an input");
  const std::string x = op.in(0);
  const std::string sizes = input_as_shape ? b.cast(x, DType::Int64) : b.sizes(x, 0, b.rank(x));
  return extra.empty() ? sizes : b.add("Concat", {sizes, b.ints(extra)}, {{"axis", 0}});
}

// Floats of any width are stored in `floats`, and integers and bools in `ints`.
Tensor given_values(Op& op, DType dtype) {
  const Attribute* values = op.take("values");
  if (values == nullptr || (values->kind == Kind::Ints && values->ints.empty())) return {dtype, {0}};
  if (dtype == DType::String) return Tensor::vector(op.get<std::vector<std::string>>("values"));
  if (!is_float(dtype)) return Tensor::vector(op.get<std::vector<int64_t>>("values")).cast(dtype);
  if (values->kind != Kind::Tensor) fail("its values must be floats, but are {}", describe(*values));
  return values->tensors[0].cast(dtype);
}

void give(Op& op, const Tensor& values) { op.out(given_constant(op, values)); }

template <DType kType>
void given_fill(Op& op) {
  op.only<int64_t>("dtype", caffe2_number(kType));
  give(op, given_values(op, kType));
}

void given_fill_of_any_type(Op& op) { give(op, given_values(op, dtype_from_caffe2(op.get<int64_t>("dtype", 1)))); }

void byte_string_fill(Op& op) {
  const auto strings = op.get<std::vector<std::string>>("values");
  if (strings.size() != 1) fail("its values must be one string, not {}", strings.size());
  op.only<int64_t>("dtype", caffe2_number(DType::String));
  give(op, Tensor::borrow(DType::UInt8, {std::ssize(strings[0])}, strings[0].data()).clone());
}

Tensor fill_value(Op& op) {
  const Attribute* value = op.take("value");
  const bool integer = value != nullptr && value->kind == Kind::Int;
  const DType dtype =
      dtype_from_caffe2(op.get<int64_t>("dtype", caffe2_number(integer ? DType::Int64 : DType::Float32)));
  if (dtype == DType::String) return Tensor::scalar(op.get<std::string>("value", ""));
  if (is_float(dtype)) return Tensor::scalar(op.get<float>("value", 0)).cast(dtype);
  return Tensor::scalar(op.get<int64_t>("value", 0)).cast(dtype);
}

void constant_fill(Op& op) {
  Builder& b = op.b;
  const std::string shape = fill_shape(op);
  const Tensor value = fill_value(op);
  const Tensor* sizes = b.known(shape);
  if (op.inputs() == 0 && sizes->to_dims().product() <= kLargestStored) {
    Tensor tensor(value.dtype(), sizes->to_dims());
    for (int64_t i = 0; i < tensor.size(); ++i) copy_elements(value, 0, tensor, i, 1);
    return op.out(b.constant(tensor));
  }
  const std::string y = op.inputs() > 1                  ? b.add("Expand", {b.reshape(op.in(1), {}), shape})
                        : value.dtype() == DType::String ? b.add("Expand", {b.constant(value), shape})
                                                         : filled(b, shape, value);
  if (op.inputs() > 0 && !op.get<bool>("input_as_shape", false)) {
    Type type = b.type(op.in(0));
    type.dtype = b.dtype(y);
    for (const int64_t size : op.get<Dims>("extra_shape", {})) type.shape->push_back({size, ""});
    b.declare(y, std::move(type));
  }
  op.out(y);
}

void range(Op& op) {
  Builder& b = op.b;
  Names bounds = op.all_inputs();
  for (std::string& bound : bounds) bound = b.rank(bound) == 0 ? bound : b.reshape(bound, {});
  if (bounds.size() == 1) bounds.insert(bounds.begin(), op.number(0, bounds[0]));
  if (bounds.size() == 2) bounds.push_back(op.number(1, bounds[0]));
  if (bounds.size() > 3) fail("it has {} inputs, but takes at most 3", bounds.size());
  const Tensor* step = b.known(bounds[2]);
  if (step != nullptr && step->item<double>() == 0) fail("its step is 0");
  if (step != nullptr && !is_float(step->dtype()) && step->item<int64_t>() < 0) {
    unsupported("Caffe2 miscounts a range of integers with a negative step");
  }
  op.out(b.add("Range", bounds));
}

constexpr Mapping kFillsImports[] = {
    {"GivenTensorFill", given_fill_of_any_type},
    {"GivenTensorDoubleFill", given_fill<DType::Float64>},
    {"GivenTensorInt16Fill", given_fill<DType::Int16>},
    {"GivenTensorIntFill", given_fill<DType::Int32>},
    {"GivenTensorInt64Fill", given_fill<DType::Int64>},
    {"GivenTensorBoolFill", given_fill<DType::Bool>},
    {"GivenTensorStringFill", given_fill<DType::String>},
    {"GivenTensorByteStringToUInt8Fill", byte_string_fill},
    {"ConstantFill", constant_fill},
    {"Range", range},
};

}  // namespace

std::string given_constant(Op& op, const Tensor& values) {
  const Tensor* sizes = op.b.known(fill_shape(op));
  if (sizes == nullptr) unsupported("its shape must be a constant");
  const Shape shape = sizes->to_dims();
  if (shape.product() != values.size()) {
    fail("the shape {} needs {} values, but the file holds {}", shape, shape.product(), values.size());
  }
  return op.b.constant(values.reshaped(shape));
}

Mappings fill_mappings() { return kFillsImports; }

}  // namespace lockstep::conversion::caffe2
