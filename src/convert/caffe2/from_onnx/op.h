// What a mapping from ONNX to Caffe2 works with.
#pragma once

#include <span>
#include <string>

#include "convert/attributes.h"
#include "convert/caffe2/net.h"
#include "convert/edits.h"
#include "convert/facts.h"

namespace lockstep::conversion::caffe2::exporting {

using Arguments = std::vector<Attribute>;

// What all the nets of one model share. Each of its values is a blob of the same name.
struct Export {
  // Appends the operators for the graph's nodes.
  void translate(const Graph& graph, Net& net);

  Facts facts;
  Namer namer;
  std::vector<Initializer> weights;
  std::unordered_set<std::string> needed;  // The values that something reads.
};

// One node. An input or an attribute that its mapping leaves unread is an error, as is an output that is needed but
// unset.
class Op : public Attributes {
 public:
  Op(const Node& node, Export& whole, Net& net);

  bool has_input(size_t i) const { return node.has_input(i); }
  std::string in(size_t i);
  Names all_inputs();
  // The first input, for the operators that fail or give other values on an empty one. Throws if it is known to be so.
  std::string nonempty_input();
  // Throws Unsupported unless the input is a constant.
  Tensor constant_input(size_t i);
  // Something that is an attribute in older opsets and an input in newer ones.
  std::optional<Dims> ints(std::string_view attribute, size_t input);
  std::optional<float> number(std::string_view attribute, size_t input);

  int64_t rank(size_t input = 0) { return facts.rank(in(input)); }
  // An axis attribute, counted from the front of the first input.
  int64_t axis(int64_t fallback) { return normalize_axis(get<int64_t>("axis", fallback), rank()); }

  // These append an operator, and return its outputs or the first of them.
  std::string add(std::string type, Names inputs, Arguments arguments = {});
  Names add_many(std::string type, Names inputs, size_t outputs, Arguments arguments = {});
  // Appends an operator that writes to the given blobs.
  void write(std::string type, Names inputs, Names outputs, Arguments arguments = {});
  std::string fresh(std::string_view purpose) { return whole.namer.fresh(fmt::format("{}/{}", node.label(), purpose)); }
  std::string constant(Tensor tensor);
  std::string scalar(double value, DType dtype = DType::Float32) { return constant(Tensor::scalar(value).cast(dtype)); }

  std::string reshape(const std::string& x, const Dims& shape);
  std::string reshape_like(const std::string& x, const std::string& like) { return add("ResizeLike", {x, like}); }
  std::string transpose(const std::string& x, const Dims& perm) { return add("Transpose", {x}, {{"axes", perm}}); }
  std::string cast(const std::string& x, DType to) { return add("Cast", {x}, {{"to", caffe2_number(to)}}); }
  std::string scale(const std::string& x, float by) { return by == 1 ? x : add("Scale", {x}, {{"scale", by}}); }

  void out(const std::string& blob) { out(0, blob); }
  void out(size_t i, const std::string& blob);
  void finish();

  const Node& node;
  Export& whole;
  const Facts& facts;

 private:
  Net& net_;
  size_t first_operator_;
  std::vector<bool> inputs_read_, outputs_set_;
};

// The types of first input that Caffe2's operator computes on.
enum class Takes : uint8_t { Float, Numbers, NumbersOrBools, Anything };
// Throws Unsupported for any other.
void expect_taken(DType dtype, Takes takes);

struct Mapping {
  std::string_view op;
  Takes takes;
  void (*convert)(Op&);
};
using Mappings = std::span<const Mapping>;

Mappings control_mappings();
Mappings elementwise_mappings();
Mappings layer_mappings();
Mappings tensor_mappings();
Mappings window_mappings();

// Null if there is none.
const Mapping* find_mapping(const Node& node);

}  // namespace lockstep::conversion::caffe2::exporting
