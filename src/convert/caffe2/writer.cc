// The writing half of net.h.

#include <climits>
#include <cstring>

#include "convert/caffe2/net.h"
#include "lockstep_caffe2.pb.h"
#include "model/wire.h"

namespace lockstep::conversion::caffe2 {
namespace {

using Kind = Attribute::Kind;
using Sink = FunctionRef<void(std::string_view)>;

// The key of an unpacked float, and the float.
constexpr size_t kFloatField = 1 + sizeof(float);

void write(const Net& net, caffe2_wire::Net& message);

void write(const Attribute& attribute, caffe2_wire::Argument& message) {
  const Kind kind = attribute.kind;
  message.set_name(attribute.name);
  if (kind == Kind::Float) message.set_f(attribute.floats[0]);
  if (kind == Kind::Int) message.set_i(attribute.ints[0]);
  if (kind == Kind::String) message.set_s(attribute.strings[0]);
  if (kind == Kind::Graph) write(*attribute.graphs[0], *message.mutable_n());
  if (kind == Kind::Floats) message.mutable_floats()->Add(attribute.floats.begin(), attribute.floats.end());
  if (kind == Kind::Ints) message.mutable_ints()->Add(attribute.ints.begin(), attribute.ints.end());
  if (kind == Kind::Strings) message.mutable_strings()->Add(attribute.strings.begin(), attribute.strings.end());
  if (kind == Kind::Tensor) {
    const std::span<const float> values = attribute.tensors[0].span<float>();
    message.mutable_floats()->Add(values.begin(), values.end());
  }
}

void write(const Node& node, caffe2_wire::Operator& message) {
  message.mutable_input()->Add(node.inputs.begin(), node.inputs.end());
  message.mutable_output()->Add(node.outputs.begin(), node.outputs.end());
  if (!node.name.empty()) message.set_name(node.name);
  message.set_type(node.op_type);
  for (const Attribute& attribute : node.attributes) write(attribute, *message.add_arg());
}

void write_blobs(const Net& net, caffe2_wire::Net& message) {
  for (const ValueInfo& input : net.inputs) message.add_external_input(input.name);
  for (const ValueInfo& output : net.outputs) message.add_external_output(output.name);
}

void write(const Net& net, caffe2_wire::Net& message) {
  message.set_name(net.name);
  for (const Node& node : net.nodes) write(node, *message.add_op());
  write_blobs(net, message);
}

void write_floats(std::span<const float> values, Sink sink) {
  constexpr size_t kChunk = 1 << 16;
  constexpr char kKey = caffe2_wire::Argument::kFloatsFieldNumber << 3 | 5;  // 5 is the wire type of 32 bits.
  std::string bytes(std::min(kChunk, values.size()) * kFloatField, kKey);
  for (size_t first = 0; first < values.size(); first += kChunk) {
    const size_t count = std::min(kChunk, values.size() - first);
    for (size_t i = 0; i < count; ++i) std::memcpy(&bytes[i * kFloatField + 1], &values[first + i], sizeof(float));
    sink({bytes.data(), count * kFloatField});
  }
}

// A fill's weights come last in the operator, so they can follow its message without having been in it.
void write_operator(Node node, Sink sink) {
  Tensor weights;
  if (const Attribute* values = node.find("values"); values != nullptr && values->kind == Kind::Tensor) {
    weights = values->tensors[0];
    node.erase("values");
  }
  caffe2_wire::Operator message;
  write(node, message);
  if (message.ByteSizeLong() > INT_MAX) fail("{} is larger than protobuf's limit of 2 GiB", describe(node));
  std::string head = message.SerializeAsString();
  const size_t tail = weights.size() * kFloatField;
  if (weights) {
    caffe2_wire::Argument argument;
    argument.set_name("values");
    head += wire::field_start(caffe2_wire::Operator::kArgFieldNumber, argument.ByteSizeLong() + tail);
    head += argument.SerializeAsString();
  }
  sink(wire::field_start(caffe2_wire::Net::kOpFieldNumber, head.size() + tail) + head);
  if (weights) write_floats(std::as_const(weights).span<float>(), sink);
}

}  // namespace

void write_net(const Net& net, Sink write) {
  size_t total = 0;
  const auto counted = [&](std::string_view bytes) {
    total += bytes.size();
    if (total > INT_MAX) fail("the net is larger than protobuf's limit of 2 GiB, so Caffe2 could not load it");
    write(bytes);
  };
  caffe2_wire::Net name, blobs;
  name.set_name(net.name);
  write_blobs(net, blobs);
  counted(name.SerializeAsString());
  for (const Node& node : net.nodes) write_operator(node, counted);
  counted(blobs.SerializeAsString());
}

}  // namespace lockstep::conversion::caffe2
