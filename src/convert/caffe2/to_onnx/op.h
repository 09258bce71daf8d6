// What a mapping from Caffe2 to ONNX works with.
#pragma once

#include <map>
#include <span>
#include <string>
#include <unordered_set>

#include "convert/attributes.h"
#include "convert/builder.h"
#include "convert/caffe2/net.h"

namespace lockstep::conversion::caffe2 {

// The blob in which the style-transfer nets keep their noise. No operator lists it.
inline constexpr char kStylizerNoise[] = "__CAFFE2_STYLIZER_NOISE__";

// What an Int8 blob holds besides its integers: each stands for scale * (integer - zero_point).
struct Quantization {
  float scale = 1;
  int64_t zero_point = 0;
  std::string channels_first;  // The same integers with the channels second, if they were computed so.
};

// Runs nets on names: each blob stands for the ONNX value that was last written to it.
class Workspace {
 public:
  using Blobs = std::map<std::string, std::string>;

  Workspace(Builder& builder, std::unordered_set<std::string> read) : builder(builder), read_(std::move(read)) {}

  void run(const Net& net);
  // Throws if the blob has no value.
  const std::string& fetch(const std::string& blob) const;
  void feed(const std::string& blob, const std::string& value);
  // Whether anything in the model reads the blob.
  bool is_read(const std::string& blob) const { return read_.contains(blob); }
  // Asks for the names of the blobs: first for the values that they now hold, then for those that they held before.
  void name_values();

  Builder& builder;
  Blobs blobs;
  std::map<std::string, Quantization> quantized;  // By value.
  // For values whose rank depends on a branch, the highest that they can have.
  std::map<std::string, int64_t> highest_ranks;

 private:
  std::unordered_set<std::string> read_;
  std::vector<std::pair<std::string, std::string>> writes_;
};

// One operator. An input or an argument that its mapping leaves unread is an error, and an output that it leaves unset
// has no value.
class Op : public Attributes {
 public:
  Op(const Node& node, Workspace& workspace);

  size_t inputs() const { return node.inputs.size(); }
  size_t outputs() const { return node.outputs.size(); }
  std::string in(size_t i);
  Names all_inputs();
  void ignore_inputs() { inputs_read_ = inputs(); }
  // Throws Unsupported unless the input is a constant.
  Tensor constant_input(size_t i);
  // An input that must hold one value for each of `count` channels, as a vector. The count may be unknown.
  std::string channel_input(size_t i, int64_t count);

  // Whether the output exists and is read.
  bool wants(size_t i) const { return i < outputs() && workspace.is_read(node.outputs[i]); }
  void out(const std::string& value) { out(0, value); }
  void out(size_t i, const std::string& value);

  // A float argument, or another number, as a scalar of the type that `like` has.
  std::string number(double value, const std::string& like) { return b.scalar(value, b.dtype(like)); }
  // An axis argument, counted from the front of `x`.
  int64_t axis(std::string_view name, int64_t fallback, const std::string& x);
  bool channels_last() { return choice("order", {"NCHW", "NHWC"}) == 1; }
  // Between the operator's order and ONNX's, in which the channels come second.
  std::string to_channels_first(const std::string& x);
  std::string to_own_order(const std::string& x);

  void finish();

  const Node& node;
  Workspace& workspace;
  Builder& b;

 private:
  size_t inputs_read_ = 0;
  Names values_;
};

struct Mapping {
  std::string_view op;
  void (*convert)(Op&);
};
using Mappings = std::span<const Mapping>;

Mappings control_mappings();
Mappings detection_mappings();
Mappings elementwise_mappings();
Mappings fill_mappings();
Mappings image_mappings();
Mappings layer_mappings();
Mappings quantized_mappings();
Mappings reduction_mappings();
Mappings segment_mappings();
Mappings style_mappings();
Mappings tensor_mappings();
Mappings window_mappings();

// Null if there is none.
const Mapping* find_mapping(std::string_view op);

// Throws unless two sizes are equal or one is unknown. `what` is such as "the weights' input channels".
void expect_size(std::string_view what, int64_t size, int64_t expected);

// From NHWC to NCHW and back, at any rank from 2.
std::string move_channels_first(Builder& b, const std::string& x);
std::string move_channels_last(Builder& b, const std::string& x);

// The values of a fill, in its shape.
std::string given_constant(Op& op, const Tensor& values);

// A tensor of one value, in the shape that a vector of int64 gives.
std::string filled(Builder& b, const std::string& shape, const Tensor& value);

}  // namespace lockstep::conversion::caffe2
