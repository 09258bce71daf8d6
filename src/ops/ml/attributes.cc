#include "ops/ml/attributes.h"

namespace lockstep::ml {
namespace {

// No tensor if the attribute is missing.
Tensor as_vector(const Attribute* attribute) {
  if (attribute == nullptr) return {};
  switch (attribute->kind) {
    case Attribute::Kind::Ints: return Tensor::vector(attribute->ints);
    case Attribute::Kind::Floats: return Tensor::vector(attribute->floats);
    case Attribute::Kind::Strings: return Tensor::vector(attribute->strings);
    default:
      if (attribute->tensors.size() != 1) fail("{} must be a list or a tensor", attribute->name);
      return attribute->tensors[0].reshaped({attribute->tensors[0].size()});
  }
}

}  // namespace

std::span<const int64_t> integers(const Node& node, std::string_view attribute) {
  const Attribute* found = node.find(attribute);
  if (found == nullptr) return {};
  if (found->kind != Attribute::Kind::Ints) fail("{} must be a list of integers", attribute);
  return found->ints;
}

std::vector<double> reals(const Node& node, const std::string& attribute) {
  Tensor values = as_vector(node.find(attribute));
  if (const Tensor wide = as_vector(node.find(attribute + "_as_tensor")); wide.size() > 0) {
    if (values.size() > 0) fail("only one of {0} and {0}_as_tensor may be given", attribute);
    values = wide;
  }
  if (values.size() == 0) return {};
  if (values.dtype() == DType::String) fail("{} must hold numbers", attribute);
  values = values.as<double>();
  return {values.data<double>(), values.data<double>() + values.size()};
}

Tensor one_list_of(const Node& node, std::initializer_list<std::string_view> attributes) {
  Tensor chosen;
  int filled = 0;
  std::string names;
  for (const std::string_view attribute : attributes) {
    names.append(names.empty() ? "" : ", ").append(attribute);
    const Tensor list = as_vector(node.find(attribute));
    // Some exporters write the unused lists too, but empty.
    if (list.size() > 0) ++filled;
    if (list.size() > 0 || !chosen) chosen = list;
  }
  if (!chosen || filled > 1) fail("exactly one of {} must be given", names);
  return chosen;
}

void expect_length(std::string_view attribute, size_t length, size_t expected) {
  if (length != expected) fail("{} must have {} entries, but has {}", attribute, expected, length);
}

Table::Table(const Tensor& x) {
  if (x.rank() != 1 && x.rank() != 2) fail("the input must be [rows,features] or [features], but is {}", x.shape());
  if (!is_float(x.declared()) && !is_integer(x.declared())) fail("the operator does not take {}", x.declared());
  rows = x.rank() == 1 ? 1 : x.dim(0);
  features = x.dim(-1);
}

}  // namespace lockstep::ml
